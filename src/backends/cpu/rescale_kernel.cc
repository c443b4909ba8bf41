#include "backends/cpu/rescale_kernel.h"

#include <numeric>

#include "backends/cpu/integer_matmul.h"
#include "kernels/product.h"
#include "ops/product.h"
#include "tensor/views.h"

namespace narrowcast::cpu {
namespace {

// What the right operand's zero point adds to the sums of each row of `left`.
Tensor row_addends(const Tensor& left, const RescalePlan& plan) {
  const int64_t depth = left.shape()[1];
  Tensor addends = Tensor::zeros(DType::kI32, {left.shape()[0]});
  for (int64_t row = 0; row < addends.size() && plan.right_zero_point != 0; ++row) {
    const uint8_t* codes = left.data<uint8_t>() + (row * left.strides()[0]);
    const int64_t sum = std::accumulate(codes, codes + depth, -depth * plan.left_zero_point);
    addends.mutable_data<int32_t>()[row] = static_cast<int32_t>(-sum * plan.right_zero_point);
  }
  return addends;
}

Tensor rescale_product(const runtime::Call& call, const RescalePlan& plan) {
  const Shape shape = ops::matmul_shape(call.input(0).shape(), call.input(1).shape());
  const int64_t rows = shape[1];
  const int64_t columns = shape[2];
  const int64_t depth = call.input(0).shape()[2];
  const Tensor left = in_whole_steps(reshaped(call.input(0), {shape[0] * rows, depth}));
  const Tensor addends = row_addends(left, plan);
  Tensor result = Tensor::empty(plan.rescale.dtype, shape);
  for (int64_t batch = 0; batch < shape[0]; ++batch) {
    const Tensor right = permuted(selected(call.input(1), 0, batch), {1, 0});
    const kernels::PackedWeights weights(reshaped(right, {1, columns, 1, depth}), kStaticUint8);
    kernels::multiply({.data = selected(left, 0, batch * rows).data(),
                       .dtype = DType::kU8,
                       .zero_point = plan.left_zero_point,
                       .rows = rows,
                       .row_stride = left.strides()[0]},
                      weights.panels(),
                      {.result = selected(result, 0, batch).mutable_data(),
                       .result_stride = columns,
                       .rescale = &plan.rescale,
                       .row_addends = addends.data<int32_t>() + (batch * rows)},
                      call.pool);
  }
  return result;
}

}  // namespace

runtime::Kernel rescale_kernel(const ir::Node& node) {
  return [plan = std::any_cast<RescalePlan>(node.plan)](const runtime::Call& call) {
    call.outputs[0] = call.optional(1) ? rescale_product(call, plan)
                                       : kernels::rescale(call.input(0), plan.rescale, call.pool);
  };
}

}  // namespace narrowcast::cpu
