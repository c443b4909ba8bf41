#include "backends/cpu/product_kernel.h"

#include "backends/cpu/work.h"
#include "kernels/convert.h"
#include "ops/product.h"
#include "tensor/copy.h"
#include "tensor/paging.h"
#include "tensor/reader.h"
#include "tensor/views.h"

namespace narrowcast::cpu {
namespace {

using kernels::Epilogue;
using kernels::PackedWeights;
using runtime::Call;

std::variant<PackedWeights, Convolver> pack(ProductPlan plan, const ir::Node& node, DType rows) {
  if (rows == DType::kF32 && !plan.rounds_rows() && !plan.blocks &&
      plan.weights.size() <= kFewWeights) {
    plan.weights = plan.weights.contiguous(DType::kF32);
  }
  if (plan.convolution) return Convolver(plan, node.attributes, rows);
  if (plan.blocks) return PackedWeights(*plan.blocks);
  const Shape& shape = plan.weights.shape();
  return PackedWeights(reshaped(permuted(plan.weights, {1, 0}), {1, shape[1], 1, shape[0]}),
                       plan.activations, plan.before_rounding);
}

Tensor as_matrix(const Tensor& x, int64_t depth, int64_t slack) {
  Tensor matrix = reshaped(x, {x.size() / depth, depth});
  if (slack == 0 && (matrix.strides()[1] == 1 || depth == 1)) return matrix;
  const Tensor storage = Tensor::empty(x.dtype(), {x.size() + slack});
  std::memset(storage.mutable_data() + x.bytes(), 0, slack);
  Tensor dense = storage.view(matrix.shape(), {depth, 1});
  copy(matrix, dense);
  return dense;
}

}  // namespace

ProductKernel::ProductKernel(const ir::Module& module, const ir::Node& node)
    : plan_(std::any_cast<ProductPlan>(node.plan)),
      weight_shape_(plan_.weights.shape()),
      columns_(plan_.columns()),
      weights_(pack(plan_, node, module.dtype(node.inputs[0]))),
      weight_bytes_(panels().groups * panels().group_bytes()),
      zero_(Tensor::zeros(module.dtype(node.inputs[0]), {})) {
  release_pages(std::exchange(plan_.weights, {}));
  plan_.blocks.reset();
}

void ProductKernel::operator()(const Call& call) const {
  Shape shape = plan_.convolution ? convolver().geometry(call).result
                                  : ops::matmul_shape(call.input(0).shape(), weight_shape_);
  call.work = work_for(shape);
  if (plan_.columns_last) shape = permuted(shape, channels_last(shape.size()));
  const Bound bound = bind(call);
  const Tensor* residual = call.optional(ProductPlan::kResidual);
  if (residual && broadcast_shapes(shape, residual->shape()) != shape) {
    call.outputs[0] = run_then_broadcast(call, shape, bound, *residual);
  } else {
    call.outputs[0] = run(call, shape, bound.zero_point, bound.epilogue, residual);
  }
}

ProductKernel::Bound ProductKernel::bind(const Call& call) const {
  const Tensor* zero_point = call.optional(ProductPlan::kZeroPoint);
  const bool by_image = plan_.activations.per == Granularity::kImage;
  Bound bound{plan_.epilogue,
              by_image ? call.input(ProductPlan::kScale).contiguous() : column_scales(call),
              zero_point ? *zero_point : zero_};
  Epilogue& epilogue = bound.epilogue;
  epilogue.column_scales = plan_.scales.data();
  if (by_image) {
    epilogue.image_scales = bound.scales.data<float>();
    epilogue.image_zero_points = bound.zero_point.data<uint8_t>();
  } else if (bound.scales) {
    epilogue.column_scales = bound.scales.data<float>();
  }
  if (plan_.convolution) epilogue.image_rows = convolver().geometry(call).window.output.elements();
  if (call.outputs.size() > 1) {
    call.outputs[1] = kernels::no_extremes(call.input(0).shape()[0]);
    epilogue.image_extremes = kernels::extremes_in(call.outputs[1]);
  }
  epilogue.residual_stride = epilogue.result_stride = columns_;
  if (!plan_.bias.empty()) epilogue.bias = plan_.bias.data();
  if (plan_.rescale) {
    epilogue.rescale = &*plan_.rescale;
    epilogue.dtype = plan_.rescale->dtype;
  }
  return bound;
}

runtime::Work ProductKernel::work_for(const Shape& result) const {
  runtime::Work work{.weight_bytes = weight_bytes_};
  count_multiply_adds(result.elements() * (weight_shape_.elements() / columns_),
                      panels().table_row->activations.dtype, work);
  return work;
}

// Absent where they are the plan's.
Tensor ProductKernel::column_scales(const Call& call) const {
  const Tensor* factors = call.optional(ProductPlan::kScale);
  if (!factors) return {};
  Tensor scales = broadcast_to(reshaped(*factors, {factors->size()}), {columns_}).clone();
  std::transform(plan_.scales.begin(), plan_.scales.end(), scales.data<float>(),
                 scales.mutable_data<float>(), std::multiplies{});
  return scales;
}

Tensor ProductKernel::run(const Call& call, const Shape& shape, const Tensor& zero_point,
                          Epilogue epilogue, const Tensor* residual) const {
  const Dims columns_last =
      plan_.has_columns_second() ? channels_last(shape.size()) : Dims::range(0, shape.size());
  const bool is_one_row = residual && !plan_.has_columns_second() && residual->rank() > 0 &&
                          residual->size() == columns_ && residual->shape().back() == columns_;
  // Writing over the residual halves the memory that is touched. Winograd's method may have to
  // start again, unless it is exact.
  const bool in_place =
      residual && !is_one_row && residual->dtype() == epilogue.dtype &&
      call.may_overwrite(ProductPlan::kResidual) &&
      (!plan_.convolution || panels().reads_codes() || !convolver().geometry(call).scheme);
  Tensor added;
  if (is_one_row) {
    added = residual->contiguous();
    epilogue.residual_stride = 0;
  } else if (residual) {
    added = dense_in_order(broadcast_to(*residual, shape), columns_last);
  }
  Tensor result = in_place ? added : empty_in_order(epilogue.dtype, shape, columns_last);
  epilogue.residual = added.data();
  epilogue.result = result.mutable_data();
  if (plan_.convolution) {
    convolver().run(call, zero_point, epilogue);
    return result;
  }
  const Tensor rows = as_matrix(call.input(0), weight_shape_[0], panels().slack());
  kernels::multiply({.data = rows.data(),
                     .dtype = rows.dtype(),
                     .zero_point = scalar_of<int32_t>(zero_point),
                     .rows = rows.shape()[0],
                     .row_stride = rows.strides()[0]},
                    panels(), epilogue, call.pool);
  return result;
}

// The residual turned out to be the larger of the two, so the epilogue is split around it.
Tensor ProductKernel::run_then_broadcast(const Call& call, const Shape& shape, Bound bound,
                                         const Tensor& residual) const {
  Epilogue& tail = bound.epilogue;
  const Epilogue head{.column_scales = std::exchange(tail.column_scales, nullptr),
                      .bias = std::exchange(tail.bias, nullptr),
                      .result_stride = columns_,
                      .image_rows = tail.image_rows,
                      .image_scales = std::exchange(tail.image_scales, nullptr),
                      .image_zero_points = std::exchange(tail.image_zero_points, nullptr)};
  const bool finds_extremes = std::exchange(tail.image_extremes, nullptr) != nullptr;
  const Shape whole = broadcast_shapes(shape, residual.shape());
  const Tensor sums =
      broadcast_to(run(call, shape, bound.zero_point, head, nullptr), whole).contiguous();
  const Tensor added = broadcast_to(residual, whole).contiguous();
  Tensor result = Tensor::empty(tail.dtype, whole);
  tail.residual = added.data();
  tail.result = result.mutable_data();
  kernels::finish_matrix(sums.data<float>(), 1, sums.size(), tail);
  if (finds_extremes) call.outputs[1] = kernels::find_extremes(result, call.pool);
  return result;
}

const kernels::Panels& ProductKernel::panels() const {
  return std::visit([](const auto& packed) -> const auto& { return packed.panels(); }, weights_);
}

}  // namespace narrowcast::cpu
