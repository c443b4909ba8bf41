#include "passes/matching.h"

#include <cmath>

#include "ops/quantize.h"
#include "reference/reference.h"
#include "tensor/reader.h"

namespace narrowcast::passes {
namespace {

void multiply_in(const Rewriter& rw, ValueId value, Monomial& monomial);

bool multiply_in(const Rewriter& rw, const Node& node, Monomial& monomial) {
  if (node.op != Op::Mul && node.op != Op::Div) return false;
  const auto scaled = split_scalar(rw, &node);
  if (node.op == Op::Div && (!scaled || scaled->first != node.inputs[0])) return false;
  if (scaled) {
    monomial.coefficient *= node.op == Op::Mul ? scaled->second : 1 / scaled->second;
    multiply_in(rw, scaled->first, monomial);
  } else {
    for (const ValueId input : node.inputs) multiply_in(rw, input, monomial);
  }
  return true;
}

void multiply_in(const Rewriter& rw, ValueId value, Monomial& monomial) {
  constexpr int kMostDepth = 8;
  const Node* node = rw.sole_producer(value);
  if (!node || ++monomial.depth > kMostDepth || !multiply_in(rw, *node, monomial)) {
    monomial.factors.push_back(value);
  }
}

}  // namespace

Tensor small_constant(const Rewriter& rw, ValueId value) {
  const Module& module = rw.module();
  if (const Tensor* constant = module.constant(value)) return *constant;
  const Node* node = rw.producer(value);
  if (!node || (node->op != Op::Cast && node->op != Op::Dequantize)) return {};
  std::vector<const Tensor*> operands;
  for (const ValueId input : node->inputs) {
    if (!operands.emplace_back(module.constant(input))) return {};
  }
  ThreadPool pool(1);
  Tensor result;
  reference::kernel_for(node->op)({*node, operands, {&result, 1}, pool});
  return result;
}

std::optional<double> scalar_beside(const Rewriter& rw, ValueId value, ValueId beside) {
  const Tensor* constant = rw.module().constant(value);
  if (!constant || constant->size() != 1) return std::nullopt;
  if (constant->rank() > rw.module().rank(beside).value_or(0)) return std::nullopt;
  return scalar_of<double>(*constant);
}

std::optional<std::pair<ValueId, double>> split_scalar(const Rewriter& rw, const Node* node) {
  for (size_t side = 0; node && side < 2; ++side) {
    const ValueId other = node->inputs[side];
    if (const auto scalar = scalar_beside(rw, node->inputs[1 - side], other)) {
      return std::pair(other, *scalar);
    }
  }
  return std::nullopt;
}

bool is_about(double value, double expected, double tolerance) {
  return std::abs(value - expected) <= tolerance * std::abs(expected);
}

Monomial monomial_of(const Rewriter& rw, ValueId value) {
  Monomial monomial;
  multiply_in(rw, value, monomial);
  return monomial;
}

Monomial monomial_of(const Rewriter& rw, const Node& node) {
  Monomial monomial;
  multiply_in(rw, node, monomial);
  return monomial;
}

std::optional<Quantization> constant_map(const Module& module, const Node* node) {
  if (!node || ops::encoding_of(*node) != kStaticUint8) return std::nullopt;
  const bool quantizes = node->op == Op::Quantize;
  const ValueId real = quantizes ? node->inputs[0] : node->output();
  const Tensor* scale = module.constant(node->inputs[1]);
  const Tensor* zero_point = module.constant(node->input(2));
  if (module.dtype(real) != DType::kF32 || !scale || (node->input(2) != kAbsent && !zero_point)) {
    return std::nullopt;
  }
  if (node->attributes.dtype("precision", DType::kF32) != DType::kF32) return std::nullopt;
  const Quantization map{scalar_of<float>(*scale),
                         zero_point ? scalar_of<int32_t>(*zero_point) : 0};
  return map.scale > 0 && std::isnormal(map.scale) ? std::optional(map) : std::nullopt;
}

bool is_single(const Module& module, ValueId value) {
  if (value == kAbsent) return true;
  const std::optional<Shape>& shape = module.shape(value);
  return shape && shape->elements() == 1;
}

bool is_last_axis(const Module& module, ValueId value, int64_t axis) {
  return axis == -1 || (axis >= 0 && axis + 1 == module.rank(value));
}

}  // namespace narrowcast::passes
