#include "cpu/product_kernel.h"

#include "cpu/convolver.h"
#include "cpu/product_plan.h"
#include "ops/product.h"
#include "tensor/copy.h"
#include "tensor/paging.h"
#include "tensor/reader.h"
#include "tensor/views.h"

namespace narrowcast::cpu {
namespace {

using kernels::Epilogue;
using kernels::PackedWeights;
using kernels::Scheme;
using runtime::Call;

PackedWeights pack_matrix(const ProductPlan& plan, DType rows) {
  if (plan.blocks) return PackedWeights(*plan.blocks);
  const Shape& shape = plan.weights.shape();
  return {reshaped(permuted(plan.weights, {1, 0}), {1, shape[1], 1, shape[0]}),
          rows == DType::kU8 ? Scheme::kInteger : Scheme::kFloat};
}

class ProductKernel {
 public:
  ProductKernel(const ir::Module& module, const ir::Node& node)
      : plan_(std::any_cast<ProductPlan>(node.plan)),
        weight_shape_(plan_.weights.shape()),
        columns_(plan_.columns()) {
    const DType rows = module.dtype(node.inputs[0]);
    if (plan_.convolution) {
      convolver_.emplace(plan_, node.attributes, rows);
    } else {
      matrix_.emplace(pack_matrix(plan_, rows));
    }
    zero_ = Tensor::zeros(rows, {});
    const kernels::Panels& panels = convolver_ ? convolver_->panels() : matrix_->panels();
    work_ = {plan_.weights.size() / columns_, is_integer(panels.scheme),
             panels.groups * panels.group_bytes()};
    release_pages(std::exchange(plan_.weights, {}));
    plan_.blocks.reset();
  }

  void operator()(const Call& call) const {
    Shape shape = convolver_ ? convolver_->geometry(call).result
                             : ops::matmul_shape(call.input(0).shape(), weight_shape_);
    call.work = work_;
    call.work.multiply_adds *= shape.elements();
    if (plan_.columns_last) shape = permuted(shape, channels_last(shape.size()));
    const Tensor scales = column_scales(call);
    Epilogue epilogue = plan_.epilogue;
    epilogue.column_scales = scales.data<float>();
    if (!plan_.bias.empty()) epilogue.bias = plan_.bias.data();
    if (plan_.rescale) {
      epilogue.rescale = &*plan_.rescale;
      epilogue.dtype = plan_.rescale->dtype;
    }
    const Tensor* residual = call.optional(ProductPlan::kResidual);
    if (residual && broadcast_shapes(shape, residual->shape()) != shape) {
      call.outputs[0] = run_then_broadcast(call, shape, epilogue, *residual);
    } else {
      call.outputs[0] = run(call, shape, epilogue, residual);
    }
  }

 private:
  // The order in memory that puts the columns last.
  Dims order_for(const Shape& shape) const {
    return plan_.has_columns_second() ? channels_last(shape.size()) : Dims::range(0, shape.size());
  }

  Tensor column_scales(const Call& call) const {
    const Tensor* factors = call.optional(ProductPlan::kScale);
    if (!factors) return Tensor::borrow(DType::kF32, {columns_}, plan_.scales.data());
    Tensor scales = broadcast_to(reshaped(*factors, {factors->size()}), {columns_}).clone();
    std::transform(plan_.scales.begin(), plan_.scales.end(), scales.data<float>(),
                   scales.mutable_data<float>(), std::multiplies{});
    return scales;
  }

  Tensor run(const Call& call, const Shape& shape, Epilogue epilogue,
             const Tensor* residual) const {
    const Dims order = order_for(shape);
    Tensor result = empty_in_order(epilogue.dtype, shape, order);
    const Tensor added =
        residual ? dense_in_order(broadcast_to(*residual, shape), order) : Tensor{};
    epilogue.residual = added.data();
    epilogue.result = result.mutable_data();
    epilogue.residual_stride = epilogue.result_stride = columns_;
    const Tensor* given_zero = call.optional(ProductPlan::kZeroPoint);
    if (convolver_) {
      convolver_->run(call, given_zero ? *given_zero : zero_, epilogue);
    } else if (matrix_) {
      const Tensor rows = as_matrix(call.input(0), matrix_->panels().slack());
      kernels::multiply({.data = rows.data(),
                         .dtype = rows.dtype(),
                         .zero_point = given_zero ? scalar_of<int32_t>(*given_zero) : 0,
                         .rows = rows.shape()[0],
                         .row_stride = rows.strides()[0]},
                        matrix_->panels(), epilogue, call.pool);
    }
    return result;
  }

  Tensor as_matrix(const Tensor& x, int64_t slack) const {
    const int64_t depth = weight_shape_[0];
    Tensor matrix = reshaped(x, {x.size() / depth, depth});
    if (slack == 0 && (matrix.strides()[1] == 1 || depth == 1)) return matrix;
    const Tensor storage = Tensor::empty(x.dtype(), {x.size() + slack});
    std::memset(storage.mutable_data() + x.bytes(), 0, slack);
    Tensor dense = storage.view(matrix.shape(), {depth, 1});
    copy(matrix, dense);
    return dense;
  }

  // The residual turned out to be the larger of the two, so the epilogue is split around it.
  Tensor run_then_broadcast(const Call& call, const Shape& shape, Epilogue tail,
                            const Tensor& residual) const {
    const Epilogue head{.column_scales = std::exchange(tail.column_scales, nullptr),
                        .bias = std::exchange(tail.bias, nullptr)};
    const Shape whole = broadcast_shapes(shape, residual.shape());
    const Tensor sums = broadcast_to(run(call, shape, head, nullptr), whole).contiguous();
    const Tensor added = broadcast_to(residual, whole).contiguous();
    Tensor result = Tensor::empty(tail.dtype, whole);
    tail.residual = added.data();
    tail.result = result.mutable_data();
    kernels::finish_matrix(sums.data<float>(), 1, sums.size(), tail);
    return result;
  }

  ProductPlan plan_;
  Shape weight_shape_;
  int64_t columns_;
  std::optional<Convolver> convolver_;
  std::optional<PackedWeights> matrix_;
  Tensor zero_;
  /// With the multiply-adds for one element of the result.
  runtime::Work work_;
};

}  // namespace

runtime::Kernel product_kernel(const ir::Module& module, const ir::Node& node) {
  return ProductKernel(module, node);
}

}  // namespace narrowcast::cpu
