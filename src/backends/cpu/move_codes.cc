#include "backends/cpu/fusions.h"
#include "ops/quantize.h"
#include "passes/matching.h"
#include "passes/quantized_weights.h"
#include "tensor/reader.h"

namespace narrowcast::cpu {
namespace {

// The uint8 zero point that stands for a node's int8 one, or kAbsent if that is not one constant.
ValueId shifted_zero_point(Rewriter& rw, const Node& node) {
  const Tensor* zero_point = rw.module().constant(node.input(2));
  if (node.input(2) != kAbsent && (!zero_point || zero_point->size() != 1)) return kAbsent;
  if (ops::encoding_of(node).per != Granularity::kTensor) return kAbsent;
  return rw.scalar((zero_point ? scalar_of<double>(*zero_point) : 0) + 128, DType::kU8);
}

bool make_unsigned(Rewriter& rw, Node& node) {
  if (node.op != Op::Dequantize || rw.module().dtype(node.inputs[0]) != DType::kI8) {
    return false;
  }
  const Node* quantize = rw.producer(node.inputs[0], Op::Quantize);
  if (!quantize || quantize->attributes.has("precision") || ops::encoding_of(*quantize).dynamic)
    return false;
  const ValueId inner = shifted_zero_point(rw, *quantize);
  const ValueId outer = shifted_zero_point(rw, node);
  if (inner == kAbsent || outer == kAbsent) return false;
  const ValueId codes =
      ops::add_quantize(rw, quantize->inputs[0], kStaticUint8, quantize->inputs[1], inner).codes;
  node.inputs = {codes, node.inputs[1], outer};
  ops::set_encoding(node.attributes, kStaticUint8);
  return false;
}

// The codes that `value` was made from, if quantising it with `map` would give them back.
ValueId codes_behind(const Rewriter& rw, ValueId value, const Quantization& map) {
  const Node* dequantize = rw.producer(value, Op::Dequantize);
  return passes::constant_map(rw.module(), dequantize) == map ? dequantize->inputs[0] : kAbsent;
}

constexpr Op kMovesOfCodes[] = {Op::Reshape,   Op::Flatten,  Op::Squeeze,        Op::Unsqueeze,
                                Op::Transpose, Op::Slice,    Op::Expand,         Op::Tile,
                                Op::Gather,    Op::GatherND, Op::GatherElements, Op::Pad};

bool is_lookup(const Rewriter& rw, const Node& node) {
  return node.op == Op::Gather && !rw.module().constant(node.inputs[1]);
}

bool dequantize_later(Rewriter& rw, Node& node) {
  if (std::ranges::count(kMovesOfCodes, node.op) == 0) return false;
  const Node* dequantize = rw.producer(node.inputs[0], Op::Dequantize);
  const std::optional<Quantization> map = passes::constant_map(rw.module(), dequantize);
  // Weights are left for the products that read them.
  if (!map || (rw.module().constant(dequantize->inputs[0]) && !is_lookup(rw, node))) return false;
  ValueIds operands = node.inputs;
  operands[0] = dequantize->inputs[0];
  if (node.op == Op::Pad) {
    const Tensor* filler = rw.module().constant(node.input(2));
    if (node.input(2) != kAbsent &&
        (!filler || filler->size() != 1 || scalar_of<double>(*filler) != 0))
      return false;
    operands.resize(std::max<size_t>(operands.size(), 3));
    operands[2] = rw.scalar(map->zero_point, DType::kU8);
  }
  ValueIds moved = dequantize->inputs;
  moved[0] = rw.add(node.op, operands, node.attributes);
  rw.set_origin(dequantize->origin);
  rw.define(node.output(), rw.add(Op::Dequantize, moved, dequantize->attributes));
  return true;
}

bool quantize_earlier(Rewriter& rw, Node& node) {
  if (node.op != Op::Quantize) return false;
  const std::optional<Quantization> map = passes::constant_map(rw.module(), &node);
  if (!map) return false;
  if (const ValueId codes = codes_behind(rw, node.inputs[0], *map); codes != kAbsent) {
    rw.replace(node.output(), codes);
    return true;
  }
  // Rounding keeps the order of values, so the largest code is the code of the largest.
  const Node* source = rw.sole_producer(node.inputs[0]);
  if (!source || (source->op != Op::MaxPool && source->op != Op::Concat)) return false;
  ValueIds parts = source->inputs;
  for (ValueId& part : parts) {
    const ValueId codes = codes_behind(rw, part, *map);
    part = codes != kAbsent
               ? codes
               : rw.add(Op::Quantize, {part, node.inputs[1], node.input(2)}, node.attributes);
  }
  rw.set_origin(source->origin);
  rw.define(node.output(), rw.add(source->op, parts, source->attributes));
  return true;
}

}  // namespace

void make_codes_unsigned(Module& module) { Rewriter::apply(module, &make_unsigned); }

void gather_codes(Module& module) {
  Rewriter::apply(module, [](Rewriter& rw, Node& node) {
    const ValueId rows = passes::gather_before_dequantizing(rw, node);
    if (rows != kAbsent) rw.define(node.output(), rows);
    return rows != kAbsent;
  });
}

void move_codes(Module& module) {
  Rewriter::apply(module, [](Rewriter& rw, Node& node) {
    return dequantize_later(rw, node) || quantize_earlier(rw, node);
  });
}

}  // namespace narrowcast::cpu
