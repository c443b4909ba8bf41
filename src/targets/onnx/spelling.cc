#include "targets/onnx/spelling.h"

#include <set>

#include "formats/codec.h"
#include "ops/expansion.h"
#include "ops/quantize.h"
#include "passes/quantized_weights.h"
#include "quantize/constant_pool.h"
#include "rewrite/dead_code.h"
#include "tensor/reader.h"
#include "tensor/views.h"

namespace narrowcast::targets {
namespace {

using ops::Term;

class Speller {
 public:
  // As a Rewriter's rule.
  bool spell(Rewriter& rw, Node& node) {
    // Weights are spelled where they are read, as that depends on the reader.
    if (node.op == Op::Dequantize && rw.module().constant(node.inputs[0])) return false;
    if (node.op == Op::Quantize || node.op == Op::Dequantize) return spell_activations(rw, node);
    if (const ValueId rows = passes::gather_before_dequantizing(rw, node); rows != kAbsent) {
      rw.define(node.output(), rows);
      return true;
    }
    const bool has_integer_input = integer_activations_.contains(node.input(0));
    if (has_integer_input && node.op == Op::Conv) spell_images(rw, node);
    for (ValueId& input : node.inputs) {
      const auto weights = passes::find_quantized_weights(rw, input);
      if (!weights) continue;
      const ops::Codes operands = ops::codes_of(*rw.producer(input));
      input = has_integer_input && weights->encoding.is_integer() && !weights->has_blocks()
                  ? for_integer_product(rw, node.op, operands.codes, *weights)
                  : for_float_product(rw, operands, *weights);
    }
    return has_integer_input && scale_rows_after(rw, node);
  }

 private:
  bool spell_activations(Rewriter& rw, Node& node) {
    const Encoding encoding = ops::encoding_of(node);
    if (!encoding.is_integer()) return spell_small_floats(rw, node, encoding);
    if (node.op == Op::Dequantize) integer_activations_.insert(node.output());
    if (encoding.per == Granularity::kRow) return node.op == Op::Quantize && spell_rows(rw, node);
    if (encoding.per == Granularity::kImage) return false;  // Only its reader knows its rank.
    node.attributes = {};
    if (node.op == Op::Dequantize) {
      node.op = Op::DequantizeLinear;
    } else {
      node.op = encoding.dynamic ? Op::DynamicQuantizeLinear : Op::QuantizeLinear;
    }
    return false;
  }

  // ONNX has no dynamic quantisation by row, so the rows are divided by their scales first.
  static bool spell_rows(Rewriter& rw, const Node& node) {
    const Encoding encoding = ops::encoding_of(node);
    const Codec codec(encoding);
    const Term x{&rw, node.inputs[0]};
    const Term last_axis = x.ints({-1});
    const Term peak = with_nan_of(x, last_axis, x.apply(Op::Abs).apply(Op::ReduceMax, {last_axis}));
    const Term scale = (peak * (1 / codec.largest())) + double{Codec::kLeastScale};
    const Term zero_point{&rw, rw.scalar(codec.zero_point(), encoding.dtype)};
    rw.replace(node.outputs[0],
               (x / scale).apply(Op::QuantizeLinear, {x.scalar(1), zero_point}).id);
    rw.replace(node.outputs[1], scale.id);
    rw.replace(node.outputs[2], zero_point.id);
    return true;
  }

  // ONNX has no dynamic quantisation by image either, so this is DynamicQuantizeLinear's formula
  // over the other axes. QuantizeLinear could take the scales along axis 0, but OpenVINO misreads
  // that where the batch's size is open.
  static void spell_images(Rewriter& rw, Node& conv) {
    const Node* images = rw.producer(conv.inputs[0], Op::Dequantize);
    if (!images) return;
    const Term x{&rw, rw.producer(images->inputs[0])->inputs[0]};
    const Dims others = Dims::range(1, rw.module().rank(conv.inputs[1]).value_or(0));
    const ValueIds parts = rw.once({static_cast<int64_t>(Op::Quantize), x.id}, [&] {
      const Term axes = x.ints({others.begin(), others.end()});
      const Term zero = x.scalar(0);
      const Term low = x.apply(Op::ReduceMin, {axes}).apply(Op::Min, {zero});
      const Term high = x.apply(Op::ReduceMax, {axes}).apply(Op::Max, {zero});
      const Term span = with_nan_of(x, axes, high - low);
      const Term scale =
          (span / x.scalar(Codec(kUint8Images).steps())) + double{Codec::kLeastScale};
      const Term zero_point = (low.apply(Op::Neg) / scale).apply(Op::Round);
      const Term one = x.scalar(1);
      const Term no_offset{&rw, rw.scalar(0, DType::kU8)};
      const auto as_codes = [&](Term whole) {
        return whole.apply(Op::QuantizeLinear, {one, no_offset}).id;
      };
      return ValueIds{as_codes((x * scale.apply(Op::Reciprocal)).apply(Op::Round) + zero_point),
                      scale.apply(Op::Squeeze, {axes}).id,
                      as_codes(zero_point.apply(Op::Squeeze, {axes}))};
    });
    conv.inputs[0] = rw.add(Op::DequantizeLinear, parts, {{"axis", 0}});
  }

  // Engines differ on the maximum of a NaN, but none loses one in a sum.
  static Term with_nan_of(Term x, Term axes, Term reduced) {
    return reduced + (x.apply(Op::ReduceSum, {axes}) * 0.0);
  }

  // Engines multiply codes that have one scale, so the rows' scales are applied to the product.
  static bool scale_rows_after(Rewriter& rw, Node& product) {
    const Node* rows = rw.producer(product.inputs[0], Op::Dequantize);
    if (!rows) return false;
    const auto [codes, scale, zero_point] = ops::codes_of(*rows);
    const ValueId result = product.output();
    const Term bias{&rw, product.input(2)};
    product.inputs = {rw.add(Op::DequantizeLinear, {codes, rw.scalar(1, DType::kF32), zero_point}),
                      product.inputs[1]};
    const Term scaled = Term{&rw, rw.add(std::move(product), 1)[0]} * Term{&rw, scale};
    rw.define(result, (bias ? scaled + bias : scaled).id);
    return true;
  }

  // Casts, because ONNX Runtime's optimiser turns a quantised pair into nodes that have no fp8
  // kernel. The scale is a power of two, so its reciprocal is exact.
  static bool spell_small_floats(Rewriter& rw, const Node& node, const Encoding& encoding) {
    const Term x{&rw, node.inputs[0]};
    const auto scale = scalar_of<double>(*rw.module().constant(node.inputs[1]));
    const Term result = node.op == Op::Quantize ? (x * (1 / scale)).cast(encoding.dtype)
                                                : x.cast(DType::kF32) * scale;
    rw.define(node.output(), result.id);
    return true;
  }

  // Engines recognise a product of integers by a DequantizeLinear on each operand.
  static ValueId for_integer_product(Rewriter& rw, Op product, ValueId codes,
                                     const passes::QuantizedWeights& weights) {
    const Shape channels{weights.scales.size()};
    ValueIds operands{codes, rw.constant(reshaped(weights.scales, channels))};
    // Zeros take a byte for each channel, but ONNX Runtime fuses only a MatMul without them.
    if (weights.zero_points || product != Op::MatMul) {
      const Tensor zero = weights.zero_points ? weights.zero_points : Tensor::scalar(0);
      operands.push_back(
          rw.constant(broadcast_to(zero, channels).contiguous(weights.codes.dtype())));
    }
    return rw.add(Op::DequantizeLinear, operands,
                  {{"axis", weights.codes.rank() - weights.scales.rank()}});
  }

  // Not a DequantizeLinear: ONNX Runtime would fuse that into a kernel that rounds activations too.
  ValueId for_float_product(Rewriter& rw, ops::Codes operands,
                            const passes::QuantizedWeights& weights) {
    if (weights.has_blocks()) return in_blocks(rw, operands, weights);
    return (centred(rw, operands.codes, weights) * Term{&rw, operands.scale}).id;
  }

  static Term centred(Rewriter& rw, ValueId codes, const passes::QuantizedWeights& weights) {
    const Term real{&rw, rw.as(codes, DType::kF32)};
    return weights.zero_points ? real - real.scalar(scalar_of<double>(weights.zero_points)) : real;
  }

  // Each block becomes a row. A short one is filled up in the graph, so the file holds no padding.
  ValueId in_blocks(Rewriter& rw, ops::Codes operands, const passes::QuantizedWeights& weights) {
    const auto& values = rw.module().values;
    const int64_t channels = weights.codes.shape()[0];
    const int64_t depth = weights.codes.shape()[1];
    const int64_t blocks = weights.scales.size();
    const int64_t block = weights.encoding.block;
    const int64_t missing = (weights.scales.shape()[1] * block) - depth;
    if (missing == 0) {
      operands.codes =
          constants_.add(rw, reshaped(weights.codes, {blocks, block}), values[operands.codes].name);
    }
    Term rows = centred(rw, operands.codes, weights);
    if (missing > 0)
      rows = rows.apply(Op::Pad, {rows.ints({0, 0, 0, missing})}).reshaped({blocks, block});
    const Term scales{&rw, constants_.add(rw, reshaped(weights.scales, {blocks, 1}),
                                          values[operands.scale].name)};
    const Term matrix = (rows * scales).reshaped({channels, depth + missing});
    return (missing > 0 ? matrix.slice(1, 0, depth) : matrix).id;
  }

  quantize::ConstantPool constants_;
  std::set<ValueId> integer_activations_;
};

}  // namespace

void spell_in_onnx(Module& module) {
  Speller speller;
  Rewriter::apply(module, [&](Rewriter& rw, Node& node) { return speller.spell(rw, node); });
  eliminate_dead_code(module);
}

}  // namespace narrowcast::targets
