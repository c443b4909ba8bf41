#include "cpu/product_kernel.h"

#include "base/arithmetic.h"
#include "cpu/image_patches.h"
#include "cpu/product_plan.h"
#include "kernels/winograd.h"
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

// Along a row of an ungrouped, undilated kernel, the taps' channels lie side by side in the image.
bool merges_taps(const ir::Attributes& attributes) {
  const Dims dilations = attributes.dims("dilations", {});
  return attributes.integer("group", 1) == 1 && (dilations.empty() || dilations.back() == 1);
}

PackedWeights pack(const ProductPlan& plan, const ir::Attributes& attributes, DType rows) {
  if (plan.blocks) return PackedWeights(*plan.blocks);
  const Scheme scheme = rows == DType::kU8 ? Scheme::kInteger : Scheme::kFloat;
  const Shape& shape = plan.weights.shape();
  if (!plan.convolution) {
    return {reshaped(permuted(plan.weights, {1, 0}), {1, shape[1], 1, shape[0]}), scheme};
  }
  const Tensor filters = permuted(plan.weights, channels_last(shape.size()));
  const int64_t groups = attributes.integer("group", 1);
  const int64_t depth = shape.from(1).elements();
  if (groups > 1 && groups == shape[0] && shape[1] == 1 && plan.epilogue.dtype != DType::kI32) {
    return {reshaped(filters, {1, groups, depth, 1}), Scheme::kDepthwise};
  }
  const int64_t length = merges_taps(attributes) ? shape[1] * shape.back() : shape[1];
  return {reshaped(filters, {groups, shape[0] / groups, depth / length, length}), scheme};
}

// With fewer channels its transforms cost more than it saves, and with more its larger weights do.
bool suits_winograd(const ProductPlan& plan, const ir::Attributes& attributes) {
  const Shape& shape = plan.weights.shape();
  const Dims ones{1, 1};
  return plan.convolution && plan.weights.dtype() == DType::kF32 && shape.from(2) == Shape{3, 3} &&
         attributes.integer("group", 1) == 1 && attributes.dims("strides", ones) == ones &&
         attributes.dims("dilations", ones) == ones && std::min(shape[0], shape[1]) >= 64 &&
         shape[0] * shape[1] <= 256 * 256 && !attributes.flag("local_bound");
}

class ProductKernel {
 public:
  ProductKernel(const ir::Module& module, const ir::Node& node)
      : plan_(std::any_cast<ProductPlan>(node.plan)),
        weight_shape_(plan_.weights.shape()),
        columns_(plan_.columns()),
        merges_taps_(merges_taps(node.attributes)),
        weights_(pack(plan_, node.attributes, module.dtype(node.inputs[0]))) {
    if (suits_winograd(plan_, node.attributes))
      winograd_ = kernels::winograd_weights(plan_.weights);
    release_pages(std::exchange(plan_.weights, {}));
    plan_.blocks.reset();
    const kernels::Panels& panels = weights_.panels();
    if (is_integer(panels.scheme)) slack_ = (4 * panels.segment_steps()) - panels.segment_length;
  }

  void operator()(const Call& call) const {
    const Shape& input = call.input(0).shape();
    Shape shape = plan_.convolution ? ops::conv_shape(call.attributes(), input, weight_shape_)
                                    : ops::matmul_shape(input, weight_shape_);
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
    const Tensor& x = call.input(0);
    const Tensor* given_zero = call.optional(ProductPlan::kZeroPoint);
    const Tensor zero = given_zero ? *given_zero : Tensor::zeros(x.dtype(), {});
    const auto multiply = [&](kernels::Patches rows) {
      rows.zero_point = given_zero ? scalar_of<int32_t>(zero) : 0;
      kernels::multiply(rows, weights_.panels(), epilogue, call.pool);
    };
    if (plan_.convolution) {
      const auto window = ops::window(call.attributes(), x.shape().from(2), weight_shape_.from(2));
      if (try_winograd(x, window, epilogue, call.pool)) return result;
      multiply(ImagePatches(x, window, zero, {merges_taps_, slack_}, call.pool).patches());
    } else {
      const Tensor matrix = as_matrix(x);
      multiply({.data = matrix.data(),
                .dtype = x.dtype(),
                .rows = matrix.shape()[0],
                .row_stride = matrix.strides()[0]});
    }
    return result;
  }

  bool try_winograd(const Tensor& x, const ops::Window& window, const Epilogue& epilogue,
                    ThreadPool& pool) const {
    constexpr int64_t kSmallestSide = 8;
    if (!winograd_ || std::ranges::min(window.output) < kSmallestSide) return false;
    ops::Window tiles = window;
    tiles.kernel = Dims::filled(2, kernels::kWinogradPatch);
    tiles.strides = Dims::filled(2, kernels::kWinogradTile);
    for (int64_t& size : tiles.output) size = divide_up(size, kernels::kWinogradTile);
    const ImagePatches image(x, tiles, Tensor::scalar(0.0F), {}, pool);
    return kernels::winograd_convolve(image.patches(), winograd_->panels(), window.output[0],
                                      window.output[1], epilogue, pool);
  }

  Tensor as_matrix(const Tensor& x) const {
    const int64_t depth = weight_shape_[0];
    Tensor matrix = reshaped(x, {x.size() / depth, depth});
    if (slack_ == 0 && (matrix.strides()[1] == 1 || depth == 1)) return matrix;
    const Tensor storage = Tensor::empty(x.dtype(), {x.size() + slack_});
    std::memset(storage.mutable_data() + x.bytes(), 0, slack_);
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
  bool merges_taps_;
  PackedWeights weights_;
  std::optional<PackedWeights> winograd_;
  int64_t slack_ = 0;
};

}  // namespace

runtime::Kernel product_kernel(const ir::Module& module, const ir::Node& node) {
  return ProductKernel(module, node);
}

}  // namespace narrowcast::cpu
