#include "backends/cpu/fusions.h"
#include "ops/expansion.h"
#include "passes/lift_weights.h"
#include "passes/matching.h"
#include "tensor/views.h"

namespace narrowcast::cpu {
namespace {

// Each pixel then makes a block of the result by itself.
bool has_disjoint_windows(const Node& node, const Shape& kernel) {
  const ir::Attributes& attributes = node.attributes;
  const auto all_are = [&](const char* name, int64_t value) {
    return std::ranges::all_of(attributes.dims(name, {}), [=](int64_t x) { return x == value; });
  };
  return attributes.dims("strides", Dims::filled(kernel.size(), 1)) == kernel &&
         all_are("pads", 0) && all_are("output_padding", 0) && all_are("dilations", 1) &&
         attributes.integer("group", 1) == 1 && !attributes.has("output_shape") &&
         attributes.text("auto_pad", "NOTSET") == "NOTSET";
}

// From [inputs, channels, taps...] to a filter of one position for each tap and channel.
passes::QuantizedWeights by_taps(const passes::QuantizedWeights& weights) {
  const Shape& shape = weights.codes.shape();
  const Dims order = Dims::range(2, shape.size()) + Dims{1, 0};
  const Shape ones = Shape::filled(shape.size() - 2, 1);
  const auto moved = [&](const Tensor& x, int64_t inputs) {
    if (!x || x.size() == 1) return x;
    const Tensor all = permuted(broadcast_to(x, Shape{inputs} + shape.from(1)), order).contiguous();
    return reshaped(all, Shape{shape.from(1).elements(), inputs} + ones);
  };
  return passes::classified(moved(weights.codes, shape[0]), moved(weights.scales, 1),
                            moved(weights.zero_points, 1));
}

// `codes` have each pixel's block in their channels, and the result lies channels-last.
ValueId spread_blocks(ops::Term codes, const Shape& kernel, int64_t channels) {
  const int64_t axes = kernel.size();
  const auto list = [](const Dims& dims) { return ir::Ints(dims.begin(), dims.end()); };
  const auto turned = [&](ops::Term x, const Dims& order) {
    return x.apply(Op::Transpose, {}, {{"perm", list(order)}});
  };
  const ops::Term pixels = turned(codes, axis_last(axes + 2, 1));
  const ops::Term blocks =
      pixels.reshaped(codes.ints(list(Dims::filled(axes + 1, 0) + kernel + Dims{channels})));
  Dims interleaved{0};
  for (int64_t axis = 1; axis <= axes; ++axis) interleaved = interleaved + Dims{axis, axes + axis};
  const ops::Term sizes = pixels.apply(Op::Shape) * codes.ints(list(Dims{1} + kernel + Dims{1})) /
                          codes.ints(list(Dims::filled(axes + 1, 1) + Dims{kernel.elements()}));
  const ops::Term image = turned(blocks, interleaved + Dims{(2 * axes) + 1})
                              .apply(Op::Reshape, {sizes}, {{"allowzero", 1}});
  return turned(image, inverse_permutation(axis_last(axes + 2, 1))).id;
}

bool upsample_in_codes(Rewriter& rw, Node& quantize) {
  constexpr int64_t kHighestRank = 5;
  if (quantize.op != Op::Quantize || !passes::constant_map(rw.module(), &quantize)) return false;
  const Node* node = rw.sole_producer(quantize.inputs[0], Op::ConvTranspose);
  if (!node || !passes::constant_map(rw.module(), rw.producer(node->inputs[0], Op::Dequantize)))
    return false;
  const auto weights = passes::find_quantized_weights(rw, node->inputs[1]);
  if (!weights || weights->has_blocks() || !is_byte(weights->codes.dtype()) ||
      weights->codes.size() < 2) {
    return false;
  }
  const Shape shape = weights->codes.shape();
  const auto varies_by_input = [&](const Tensor& x) {
    return x && x.rank() == shape.size() && x.shape()[0] > 1;
  };
  if (shape.size() < 3 || shape.size() > kHighestRank ||
      !has_disjoint_windows(*node, shape.from(2)) || varies_by_input(weights->scales) ||
      varies_by_input(weights->zero_points)) {
    return false;
  }
  Tensor bias;
  if (const Tensor* constant = rw.module().constant(node->input(2))) bias = *constant;
  if (const auto codes = passes::find_quantized_weights(rw, node->input(2));
      codes && !codes->has_blocks() && codes->codes.rank() == 1) {
    const auto all = [&](const Tensor& x) {
      return broadcast_to(x ? x : Tensor::scalar(0), codes->codes.shape()).to_vector<double>();
    };
    std::vector<double> values = all(codes->codes);
    std::ranges::transform(values, all(codes->zero_points), values.begin(), std::minus{});
    std::ranges::transform(values, all(codes->scales), values.begin(), std::multiplies{});
    bias = Tensor::of(codes->codes.shape(), values).contiguous(DType::kF32);
  }
  if (node->input(2) != kAbsent && bias.shape() != Shape{shape[1]}) return false;

  rw.set_origin(node->origin);
  ValueIds operands{node->inputs[0], passes::add_quantized_weights(rw, by_taps(*weights))};
  if (bias) {
    const Tensor repeated = broadcast_to(bias, {shape.from(2).elements(), shape[1]}).contiguous();
    operands.push_back(rw.constant(reshaped(repeated, {repeated.size()})));
  }
  ValueIds rounded = quantize.inputs;
  rounded[0] = rw.add(Op::Conv, operands);
  const ops::Term codes{&rw, rw.add(Op::Quantize, rounded, quantize.attributes)};
  rw.define(quantize.output(), spread_blocks(codes, shape.from(2), shape[1]));
  return true;
}

}  // namespace

void upsample_codes(Module& module) { Rewriter::apply(module, &upsample_in_codes); }

}  // namespace narrowcast::cpu
