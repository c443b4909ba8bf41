#include "ops/rotation.h"

#include <bit>

#include "base/errors.h"

namespace narrowcast::ops {

ValueId add_rotate(Builder& builder, ValueId x, int64_t length, int64_t block) {
  return builder.add(Op::Rotate, {x}, {{"length", length}, {"block", block}});
}

int64_t rotation_length(const ir::Node& rotate) { return rotate.attributes.integer("length", 0); }
int64_t rotation_block(const ir::Node& rotate) { return rotate.attributes.integer("block", 1); }

Tensor hadamard_matrix(int64_t size) {
  Tensor matrix = Tensor::empty(DType::kF32, {size, size});
  for (int64_t i = 0; i < matrix.size(); ++i) {
    const auto common = static_cast<uint64_t>((i / size) & (i % size));
    matrix.mutable_data<float>()[i] = std::popcount(common) % 2 == 0 ? 1 : -1;
  }
  return matrix;
}

Tensor rotated(const Tensor& x, int64_t block) {
  if (x.rank() == 0 || x.shape().back() % block != 0) {
    fail("blocks of {} do not divide the rows of shape {}", block, to_string(x.shape()));
  }
  Tensor result = x.dtype() == DType::kF64 ? x.contiguous().clone() : x.contiguous(DType::kF64);
  auto* const all = result.mutable_data<double>();
  for (double* run = all; run != all + result.size(); run += block) {
    for (int64_t half = 1; half < block; half *= 2) {
      for (double* pair = run; pair != run + block; pair += 2 * half) {
        for (int64_t i = 0; i < half; ++i) {
          const double sum = pair[i] + pair[i + half];
          pair[i + half] = pair[i] - pair[i + half];
          pair[i] = sum;
        }
      }
    }
  }
  return result;
}

}  // namespace narrowcast::ops
