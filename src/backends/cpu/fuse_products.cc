#include "backends/cpu/absorb.h"
#include "backends/cpu/fusions.h"
#include "backends/cpu/plan_product.h"
#include "kernels/isa.h"
#include "ops/expansion.h"
#include "ops/quantize.h"
#include "passes/matching.h"
#include "tensor/copy.h"
#include "tensor/reader.h"
#include "tensor/views.h"

namespace narrowcast::cpu {
namespace {

// Sums of this many products of bytes always fit in int32.
constexpr int64_t kLongestIntegerSum = INT32_MAX / (255 * 128);

bool suits_kernels(const Tensor& weights, bool convolution) {
  return weights.size() > 0 && (convolution ? weights.rank() >= 3 : weights.rank() == 2);
}

// True if the kernels can multiply the codes that `dequantize` reads by the plan's weights.
bool multiplies_codes(const ProductPlan& plan, const Node& dequantize) {
  const Encoding activations = ops::encoding_of(dequantize);
  return (activations.per == Granularity::kTensor ||
          (plan.convolution && activations.per == Granularity::kImage)) &&
         suits_integer_kernels(plan) &&
         kernels::find_kernels(activations, per_channel(DType::kI8, 8));
}

bool gains_from_bf16(const ProductPlan& plan, const Node& node) {
  // With fewer, rounding a row takes longer than it saves.
  constexpr int64_t kFewestColumns = 16;
  if (!node.attributes.flag(kReadsBf16) || plan.weights.dtype() != DType::kBF16 ||
      plan.columns() < kFewestColumns) {
    return false;
  }
  if (!plan.convolution) return true;
  // Winograd's method gains more, and needs fp32. And a group's last step may read the next one's
  // first channel, whose infinity a weight of zero would not cancel.
  const bool may_use_winograd = plan.weights.shape().from(2).elements() > 1 &&
                                node.attributes.dims("strides", {}).elements() == 1;
  return !may_use_winograd && node.attributes.integer("group", 1) == 1;
}

// MatMul and Conv.
bool fuse_real(Rewriter& rw, const Node& node) {
  std::optional<ProductPlan> plan = plan_product(rw, node, find_weights(rw, node.inputs[1]));
  if (!plan) return false;
  const Node* source = rw.producer(node.inputs[0], Op::Dequantize);
  if (source && multiplies_codes(*plan, *source)) {
    plan->activations = ops::encoding_of(*source);
    emit_product(rw, node, {source->inputs[0], source->input(2), source->inputs[1]}, *plan);
  } else {
    if (gains_from_bf16(*plan, node)) plan->activations = half_floats(DType::kBF16);
    emit_product(rw, node, {node.inputs[0]}, *plan);
  }
  return true;
}

bool fuse_blocks(Rewriter& rw, const Node& node) {
  const std::optional<kernels::BlockWeights> blocks = find_block_weights(rw, node.inputs[1]);
  if (!blocks) return false;
  ProductPlan plan{.weights = permuted(blocks->codes, {1, 0}), .blocks = blocks};
  plan.scales.assign(plan.columns(), 1);
  // A short last block has been filled up, so the rows are too.
  const int64_t missing = blocks->codes.shape()[1] - ops::Term{&rw, node.inputs[1]}.known_size(0);
  const ValueId rows =
      missing > 0 ? rw.add(Op::Pad, {node.inputs[0], rw.ints({0, missing}), kAbsent, rw.ints({-1})})
                  : node.inputs[0];
  emit_product(rw, node, {rows}, plan);
  return true;
}

Tensor with_filter_of_ones(const Tensor& filters) {
  const int64_t count = filters.shape()[0];
  Tensor more = Tensor::empty(DType::kI8, Shape{count + 1} + filters.shape().from(1));
  copy(filters, sliced(more, 0, 0, count));
  fill(selected(more, 0, count), Tensor::scalar(int8_t{1}));
  return more;
}

// The MatMulInteger and ConvInteger that `lift` has left.
bool fuse_integer(Rewriter& rw, const Node& node) {
  const Module& module = rw.module();
  const bool convolution = node.op == Op::ConvInteger;
  const Tensor* codes = module.constant(node.inputs[1]);
  const Tensor* zero_point = module.constant(node.input(3));
  if (!codes || !suits_kernels(*codes, convolution) || (node.input(3) != kAbsent && !zero_point) ||
      module.dtype(node.inputs[0]) != DType::kU8 || !passes::is_single(module, node.input(2))) {
    return false;
  }
  ProductPlan plan{convolution, centred_codes(*codes, zero_point, convolution ? 0 : 1)};
  // Filters that do not fit int8 about their zero point are centred on the middle code. One more
  // filter sums each window, by which the difference is made up.
  const bool needs_sums =
      !plan.weights && convolution && zero_point && node.attributes.integer("group", 1) == 1 &&
      is_byte(codes->dtype()) &&
      (zero_point->size() == 1 || zero_point->shape() == Shape{codes->shape()[0]});
  const Tensor middle = Tensor::scalar(codes->dtype() == DType::kU8 ? 128 : 0);
  if (needs_sums) plan.weights = with_filter_of_ones(centred_codes(*codes, &middle, 0));
  if (!plan.weights || !suits_integer_kernels(plan)) return false;
  plan.scales.assign(plan.columns(), 1);
  plan.activations = kStaticUint8;
  plan.epilogue.dtype = DType::kI32;
  plan.stage = ProductPlan::Stage::kSums;
  if (!needs_sums) {
    emit_product(rw, node, {node.inputs[0], node.input(2)}, plan);
    return true;
  }
  const int64_t channels = codes->shape()[0];
  Shape shape = module.shape(node.output()).value_or(Shape::filled(codes->rank(), kDynamic));
  shape[1] = channels + 1;
  Node wider = node;
  wider.outputs = {rw.module().add({.type = {DType::kI32, shape}})};
  emit_product(rw, wider, {node.inputs[0], node.input(2)}, plan);
  std::vector<int32_t> shifts = zero_point->to_vector<int32_t>();
  for (int32_t& shift : shifts) shift = scalar_of<int32_t>(middle) - shift;
  const ops::Term sums{&rw, wider.output()};
  const ops::Term factors{
      &rw, rw.constant(Tensor::of(Shape{std::ssize(shifts)} + Shape::filled(codes->rank() - 2, 1),
                                  shifts))};
  rw.define(node.output(),
            (sums.slice(1, 0, channels) + sums.slice(1, channels, channels + 1) * factors).id);
  return true;
}

bool fuse(Rewriter& rw, Node& node) {
  if (node.op == Op::MatMul && fuse_blocks(rw, node)) return true;
  if (node.op == Op::MatMul || node.op == Op::Conv) return fuse_real(rw, node);
  if (node.op == Op::MatMulInteger || node.op == Op::ConvInteger) return fuse_integer(rw, node);
  return absorb_into_product(rw, node);
}

}  // namespace

std::optional<ProductPlan> plan_product(const Rewriter& rw, const Node& node,
                                        const std::optional<Weights>& weights) {
  const bool convolution = node.op == Op::Conv;
  if (!weights || !suits_kernels(weights->stored, convolution)) return std::nullopt;
  std::optional<std::vector<float>> scales = weights->scales_along(convolution ? 0 : 1);
  if (!scales) return std::nullopt;
  ProductPlan plan{convolution, weights->stored, std::move(*scales)};
  if (node.input(2) != kAbsent) {
    const Tensor bias = passes::small_constant(rw, node.inputs[2]);
    if (!bias || bias.size() != plan.columns()) return std::nullopt;
    plan.bias = bias.to_vector<float>();
    plan.stage = ProductPlan::Stage::kBias;
  }
  return plan;
}

void emit_product(Rewriter& rw, const Node& node, ValueIds inputs, ProductPlan plan) {
  rw.emit({.op = Op::FusedProduct,
           .inputs = std::move(inputs),
           .outputs = node.outputs,
           .attributes = node.attributes,
           .plan = std::move(plan)});
}

bool suits_integer_kernels(const ProductPlan& plan) {
  // A depthwise convolution sums its taps in fp32.
  constexpr int64_t kMostDepthwiseTaps = (1 << 24) / (255 * 128);
  const bool one_channel = plan.convolution && plan.weights.shape()[1] == 1;
  return plan.weights.dtype() == DType::kI8 &&
         plan.weights.size() / plan.columns() <=
             (one_channel ? kMostDepthwiseTaps : kLongestIntegerSum);
}

void mark_bf16_products(Module& module, std::span<const DType> declared) {
  if (!kernels::has_bf16_products() || std::ranges::count(declared, DType::kBF16) == 0) return;
  Rewriter::apply(module, [&](Rewriter& rw, Node& node) {
    if (node.op != Op::MatMul && node.op != Op::Conv) return false;
    const Node* transpose = rw.producer(node.inputs[0], Op::Transpose);
    const ValueId rows = (transpose ? *transpose : node).inputs[0];
    const Node* cast = rw.producer(rows, Op::Cast);
    if ((std::cmp_less(rows, declared.size()) && declared[rows] == DType::kBF16) ||
        (cast && rw.module().dtype(cast->inputs[0]) == DType::kBF16)) {
      node.attributes.set(kReadsBf16, 1);
    }
    return false;
  });
}

void fuse_products(Module& module) { Rewriter::apply(module, &fuse); }

}  // namespace narrowcast::cpu
