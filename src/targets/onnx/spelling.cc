#include "targets/onnx/spelling.h"

#include <set>

#include "formats/codec.h"
#include "ops/expansion.h"
#include "ops/quantize.h"
#include "ops/rotation.h"
#include "passes/code_planes.h"
#include "passes/quantized_weights.h"
#include "quantize/constant_pool.h"
#include "rewrite/dead_code.h"
#include "targets/onnx/biases.h"
#include "targets/onnx/dynamic_spelling.h"
#include "tensor/reader.h"
#include "tensor/views.h"

namespace narrowcast::targets {
namespace {

using ops::Term;

class Speller {
 public:
  explicit Speller(const Dialect& dialect) : dialect_(dialect) {}

  // As a Rewriter's rule.
  bool spell(Rewriter& rw, Node& node) {
    // Weights are spelled where they are read, as that depends on the reader.
    if (node.op == Op::Dequantize && rw.module().constant(node.inputs[0])) return false;
    if (node.op == Op::Quantize || node.op == Op::Dequantize) return spell_activations(rw, node);
    if (node.op == Op::Rotate) return spell_rotation(rw, node);
    if (dialect_.mistakes_activations && spell_in_floats(rw, node)) return true;
    if (dialect_.packs_blocks && spell_packed_blocks(rw, node)) return true;
    if (const ValueId rows = passes::gather_before_dequantizing(rw, node); rows != kAbsent) {
      rw.define(node.output(), rows);
      return true;
    }
    const bool has_integer_input = integer_activations_.contains(node.input(0));
    if (has_integer_input && node.op == Op::Transpose) integer_activations_.insert(node.output());
    const Node* rows = rw.producer(node.input(0), Op::Dequantize);
    const bool scales_after = rows && ops::encoding_of(*rows) == kUint8Rows &&
                              (node.op == Op::MatMul || node.op == Op::Gemm);
    for (ValueId& input : std::span(node.inputs).subspan(scales_after ? 1 : 0)) {
      input = spell_operand(rw, node, input, has_integer_input);
    }
    if (scales_after) scale_rows_after(rw, node, *rows);
    return scales_after;
  }

 private:
  bool spell_activations(Rewriter& rw, Node& node) {
    const Encoding encoding = ops::encoding_of(node);
    if (!encoding.is_integer() && !dialect_.only_qdq) return spell_small_floats(rw, node, encoding);
    if (node.op == Op::Dequantize) integer_activations_.insert(node.output());
    // Rows and images are spelled where they are read, too.
    if (encoding.per != Granularity::kTensor) return false;
    node.attributes = {};
    if (node.op == Op::Dequantize) {
      node.op = Op::DequantizeLinear;
    } else {
      node.op = encoding.dynamic ? Op::DynamicQuantizeLinear : Op::QuantizeLinear;
    }
    return false;
  }

  ValueId spell_operand(Rewriter& rw, const Node& reader, ValueId input, bool multiplies_codes) {
    const Node* dequantize = rw.producer(input, Op::Dequantize);
    if (!dequantize) return input;
    if (const auto weights = passes::find_quantized_weights(rw, input)) {
      const ops::Codes operands = ops::codes_of(*dequantize);
      if (dialect_.has_float_bias && weights->codes.dtype() == DType::kI32)
        return float_bias(rw, *weights);
      return (dialect_.only_qdq || (multiplies_codes && weights->encoding.is_integer())) &&
                     !weights->has_blocks()
                 ? for_integer_product(rw, reader.op, operands.codes, *weights)
                 : for_float_product(rw, operands, *weights);
    }
    if (ops::encoding_of(*dequantize).per == Granularity::kRow) return spell_rows(rw, *dequantize);
    return spell_images(rw, *dequantize, rw.module().rank(reader.inputs[1]).value_or(0));
  }

  // With several nodes in place of one, the engine no longer computes it on codes.
  static bool spell_in_floats(Rewriter& rw, const Node& node) {
    const Tensor* least = node.op == Op::Clip ? rw.module().constant(node.input(1)) : nullptr;
    const bool is_mistaken = node.op == Op::Tanh || (least && scalar_of<double>(*least) != 0);
    if (!is_mistaken || !rw.producer(node.inputs[0], Op::DequantizeLinear)) return false;
    const Term x{&rw, node.inputs[0]};
    Term result = least ? x.apply(Op::Max, {Term{&rw, node.inputs[1]}})
                        : x.apply(Op::Neg).apply(Op::Tanh).apply(Op::Neg);
    if (node.input(2) != kAbsent) result = result.apply(Op::Min, {Term{&rw, node.inputs[2]}});
    rw.define(node.output(), result.id);
    return true;
  }

  static ValueId float_bias(Rewriter& rw, const passes::QuantizedWeights& bias) {
    std::vector<float> values = bias.codes.to_vector<float>();
    std::ranges::transform(values, bias.scales.to_vector<float>(), values.begin(),
                           std::multiplies{});
    return rw.constant(Tensor::of(bias.codes.shape(), values));
  }

  // Recipes hold blocks as [channels, depth], which a Transpose or a Gemm turns. Engines keep them
  // packed only as a MatMul's [depth, channels].
  static bool spell_packed_blocks(Rewriter& rw, const Node& node) {
    const bool is_gemm = node.op == Op::Gemm;
    if (!is_gemm && node.op != Op::Transpose) return false;
    const ValueId operand = node.inputs[is_gemm ? 1 : 0];
    const auto weights = passes::find_quantized_weights(rw, operand);
    if (!weights || !weights->has_blocks()) return false;
    const ops::Codes given = ops::codes_of(*rw.producer(operand));
    const ValueIds stored =
        rw.once({static_cast<int64_t>(Op::MatMul), given.codes, given.scale}, [&] {
          const auto turned = [&](ValueId id) {
            const ir::Value& value = rw.module().values[id];
            return rw.constant(permuted(value.constant, {1, 0}).contiguous(), value.name);
          };
          return ValueIds{turned(given.codes), turned(given.scale)};
        });
    Term result{&rw, rw.add(Op::DequantizeLinear, stored,
                            {{"axis", 0}, {"block_size", weights->encoding.block}})};
    if (is_gemm) {
      result = Term{&rw, node.inputs[0]}.apply(Op::MatMul, {result});
      if (node.input(2) != kAbsent) result = result + Term{&rw, node.inputs[2]};
    }
    rw.define(node.output(), result.id);
    return true;
  }

  // As a Kronecker product, since a large one would outweigh a small model.
  static Term hadamard_matrix(Rewriter& rw, int64_t size) {
    const ValueIds made = rw.once({static_cast<int64_t>(Op::Rotate), size}, [&] {
      const int64_t outer = ops::kShortestRotation;
      const int64_t inner = size / outer;
      if (inner == 1) return ValueIds{rw.constant(ops::hadamard_matrix(size))};
      const Term first{&rw,
                       rw.constant(reshaped(ops::hadamard_matrix(outer), {outer, 1, outer, 1}))};
      const Term second{&rw, rw.constant(reshaped(ops::hadamard_matrix(inner), {inner, 1, inner}))};
      return ValueIds{(first * second).reshaped({size, size}).id};
    });
    return {&rw, made[0]};
  }

  // A zero in a shape keeps that axis's size.
  static bool spell_rotation(Rewriter& rw, const Node& rotate) {
    const Term x{&rw, rotate.inputs[0]};
    const int64_t block = ops::rotation_block(rotate);
    const int64_t length = ops::rotation_length(rotate);
    const auto with_last_axes = [&](Term rows, const ir::Ints& last) {
      ir::Ints sizes(x.rank().value_or(1) - 1, 0);
      sizes.insert(sizes.end(), last.begin(), last.end());
      return rows.reshaped(x.ints(sizes));
    };
    const Term blocks = with_last_axes(x, {length / block, block});
    rw.define(rotate.output(),
              with_last_axes(blocks.apply(Op::MatMul, {hadamard_matrix(rw, block)}), {length}).id);
    return true;
  }

  // Engines multiply codes that have one scale, so the rows' scales are applied to the product.
  static void scale_rows_after(Rewriter& rw, Node& product, const Node& rows) {
    const auto [codes, scale, zero_point] = spell_row_codes(rw, rows);
    const ValueId result = product.output();
    const Term bias{&rw, product.input(2)};
    product.inputs = {rw.add(Op::DequantizeLinear, {codes, rw.scalar(1, DType::kF32), zero_point}),
                      product.inputs[1]};
    const Term scaled = Term{&rw, rw.add(std::move(product), 1)[0]} * Term{&rw, scale};
    rw.define(result, (bias ? scaled + bias : scaled).id);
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
    if (weights.zero_points || is_nibble(weights.codes.dtype()) ||
        (product != Op::MatMul && is_byte(weights.codes.dtype()))) {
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
    if (weights.has_blocks()) {
      const ir::Ints key{static_cast<int64_t>(Op::Dequantize), operands.codes, operands.scale};
      return rw.once(key, [&] { return ValueIds{in_blocks(rw, operands, weights)}; })[0];
    }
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
    const Tensor codes = missing == 0 ? reshaped(weights.codes, {blocks, block}) : weights.codes;
    const std::string name = values[operands.codes].name;
    const bool has_planes =
        codes.dtype() == DType::kI8 && weights.encoding.bits < 8 && codes.size() % 8 == 0;
    if (missing == 0 && !has_planes) operands.codes = constants_.add(rw, codes, name);
    Term rows = has_planes ? passes::add_code_planes(rw, codes, weights.encoding.bits, name)
                           : centred(rw, operands.codes, weights);
    if (missing > 0)
      rows = rows.apply(Op::Pad, {rows.ints({0, 0, 0, missing})}).reshaped({blocks, block});
    Tensor stored = reshaped(weights.scales, {blocks, 1}).contiguous();
    if (fits_bf16({stored.data<float>(), static_cast<size_t>(blocks)}))
      stored = stored.contiguous(DType::kBF16);
    const Term scales{&rw, constants_.add(rw, stored, values[operands.scale].name)};
    const Term matrix = (rows * scales.cast(DType::kF32)).reshaped({channels, depth + missing});
    return (missing > 0 ? matrix.slice(1, 0, depth) : matrix).id;
  }

  const Dialect& dialect_;
  quantize::ConstantPool constants_;
  std::set<ValueId> integer_activations_;
};

}  // namespace

void spell_in_onnx(Module& module, const Dialect& dialect) {
  Speller speller(dialect);
  Rewriter::apply(module, [&](Rewriter& rw, Node& node) { return speller.spell(rw, node); });
  eliminate_dead_code(module);
  if (dialect.arranges_biases) arrange_biases(module);
}

}  // namespace narrowcast::targets
