#include "backends/cpu/integer_matmul.h"

#include <numeric>

#include "base/arithmetic.h"
#include "kernels/product.h"
#include "ops/product.h"
#include "tensor/copy.h"
#include "tensor/reader.h"
#include "tensor/views.h"

namespace narrowcast::cpu {
namespace {

using kernels::PackedWeights;
using runtime::Call;

// The code that packed weights count from.
uint8_t middle_of(DType dtype) { return dtype == DType::kU8 ? 128 : 0; }

std::shared_ptr<const PackedWeights> pack(const Tensor& matrix) {
  if (matrix.size() == 0) return nullptr;
  const Tensor columns = permuted(matrix, {1, 0}).contiguous();
  const Tensor centred = Tensor::empty(DType::kI8, {1, columns.shape()[0], 1, columns.shape()[1]});
  const uint8_t middle = middle_of(matrix.dtype());
  std::transform(columns.data<uint8_t>(), columns.data<uint8_t>() + columns.size(),
                 centred.mutable_data<uint8_t>(), [=](uint8_t code) { return code ^ middle; });
  return std::make_shared<PackedWeights>(centred, kStaticUint8);
}

// Moves each column from the middle code to its own zero point. Unsigned, as the sums may wrap.
void recentre(const kernels::Patches& rows, const Tensor& matrix, const Tensor& zero_point,
              const Tensor& sums, ThreadPool& pool) {
  const int64_t depth = matrix.shape()[0];
  const int64_t columns = matrix.shape()[1];
  auto shifts =
      broadcast_to(reshaped(zero_point, {zero_point.size()}), {columns}).to_vector<uint32_t>();
  for (uint32_t& shift : shifts) shift = middle_of(matrix.dtype()) - shift;
  if (std::ranges::count(shifts, 0U) == columns) return;
  const double cost = 0.1 * static_cast<double>(depth + columns);
  pool.run_ranges(rows.rows, 16, cost, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const uint8_t* codes = static_cast<const uint8_t*>(rows.data) + rows.row_offset(row);
      const uint32_t total =
          std::accumulate(codes, codes + depth, static_cast<uint32_t>(-depth * rows.zero_point));
      uint32_t* to = sums.mutable_data<uint32_t>() + (row * columns);
      for (int64_t column = 0; column < columns; ++column) to[column] += total * shifts[column];
    }
  });
}

Tensor multiply(const Call& call, const PackedWeights* weights) {
  const Tensor& matrix = call.input(1);
  const Shape shape = ops::matmul_shape(call.input(0).shape(), matrix.shape());
  if (!weights) return Tensor::zeros(DType::kI32, shape);
  const int64_t depth = matrix.shape()[0];
  const Tensor codes =
      in_whole_steps(reshaped(call.input(0), {call.input(0).size() / depth, depth}));
  const kernels::Patches rows{
      .data = codes.data(),
      .dtype = DType::kU8,
      .zero_point = call.optional(2) ? scalar_of<int32_t>(call.input(2)) : 0,
      .rows = codes.shape()[0],
      .row_stride = round_up(depth, 4)};
  Tensor sums = Tensor::empty(DType::kI32, shape);
  const kernels::Epilogue epilogue{
      .dtype = DType::kI32, .result = sums.mutable_data(), .result_stride = matrix.shape()[1]};
  kernels::multiply(rows, weights->panels(), epilogue, call.pool);
  call.work.integer_multiply_adds = sums.size() * depth;
  recentre(rows, matrix, call.optional(3) ? call.input(3) : Tensor::scalar(0), sums, call.pool);
  return sums;
}

}  // namespace

Tensor in_whole_steps(const Tensor& rows) {
  const int64_t depth = rows.shape()[1];
  if (depth % 4 == 0) return rows.contiguous();
  Tensor padded =
      sliced(Tensor::zeros(DType::kU8, {rows.shape()[0], round_up(depth, 4)}), 1, 0, depth);
  copy(rows, padded);
  return padded;
}

bool suits_integer_matmul(const ir::Module& module, const ir::Node& node) {
  if (node.op != ir::Op::MatMulInteger) return false;
  const ops::Query query(node, module);
  return query.dtype(0) == DType::kU8 && module.rank(node.inputs[1]) == 2 &&
         (!query.has(2) || (query.size(2) == 1 && module.rank(node.inputs[2]) <= 1)) &&
         (!query.has(3) || module.rank(node.inputs[3]).value_or(2) <= 1);
}

runtime::Kernel integer_matmul(const ir::Module& module, const ir::Node& node) {
  const Tensor* constant = module.constant(node.inputs[1]);
  return [packed = constant ? pack(*constant) : nullptr](const Call& call) {
    call.outputs[0] = multiply(call, (packed ? packed : pack(call.input(1))).get());
  };
}

}  // namespace narrowcast::cpu
