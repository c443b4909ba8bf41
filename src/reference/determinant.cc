#include <cmath>

#include "base/poller.h"
#include "ops/registry.h"
#include "reference/families.h"

namespace narrowcast::reference {
namespace {

// Gauss-Jordan elimination of the first `size` columns of a matrix that is `width` wide, with
// partial pivoting. Returns their determinant. Unless that is zero, they become the identity.
double eliminate(double* matrix, int64_t size, int64_t width) {
  const auto row = [&](int64_t i) { return std::span(matrix + (i * width), width); };
  double determinant = 1;
  Poller poller;
  for (int64_t column = 0; column < size; ++column) {
    poller.advance(size * width);
    int64_t best = column;
    for (int64_t i = column + 1; i < size; ++i) {
      if (!(std::abs(row(i)[column]) <= std::abs(row(best)[column]))) best = i;
    }
    if (best != column) std::ranges::swap_ranges(row(best), row(column));
    const double pivot = row(column)[column];
    determinant *= best == column ? pivot : -pivot;
    if (pivot == 0) return determinant;
    for (double& element : row(column)) element /= pivot;
    // The determinant alone needs no rows above the pivot.
    for (int64_t i = width > size ? 0 : column + 1; i < size; ++i) {
      if (i == column) continue;
      const double factor = row(i)[column];
      for (int64_t j = column; j < width; ++j) row(i)[j] -= factor * row(column)[j];
    }
  }
  return determinant;
}

void determinant(const Call& call) {
  const Tensor result = Tensor::empty(DType::kF64, ops::result_shape(call.query()));
  const Tensor matrices = call.input(0).contiguous(DType::kF64).clone();
  const int64_t size = matrices.shape().back();
  call.pool.run(result.size(), size * size * size, [&](int64_t i, int) {
    result.mutable_data<double>()[i] =
        eliminate(matrices.mutable_data<double>() + (i * size * size), size, size);
  });
  call.outputs[0] = result.contiguous(call.input(0).dtype());
}

// The determinant times the transposed inverse.
Tensor determinant_adjoint(const Call& call, size_t, const Tensor& adjoint) {
  const Tensor result = call.input(0).contiguous(DType::kF64).clone();
  const int64_t size = result.shape().back();
  auto* matrix = result.mutable_data<double>();
  for (const double given : adjoint.to_vector<double>()) {
    std::vector<double> both(2 * size * size);
    for (int64_t i = 0; i < size; ++i) {
      std::copy_n(matrix + (i * size), size, &both[2 * i * size]);
      both[(2 * i * size) + size + i] = 1;
    }
    const double factor = given * eliminate(both.data(), size, 2 * size);
    for (int64_t i = 0; i < size * size; ++i) {
      *matrix++ = factor * both[(i % size * 2 * size) + size + (i / size)];
    }
  }
  return result;
}

constexpr Entry kDeterminantKernels[] = {{Op::Det, determinant, determinant_adjoint}};

}  // namespace

std::span<const Entry> determinant_kernels() { return kDeterminantKernels; }

}  // namespace narrowcast::reference
