#include "repairs/patterns.h"

#include <cmath>

#include "passes/matching.h"

namespace narrowcast::repairs {
namespace {

// The exponent of a Pow, if it is one number and leaves the base's shape as it is.
std::optional<double> exponent_of(const Rewriter& rw, const Node& pow) {
  const Tensor* exponents = rw.module().constant(pow.inputs[1]);
  if (!exponents || exponents->size() <= 1 ||
      rw.module().shape(pow.inputs[0]) != exponents->shape()) {
    return passes::scalar_beside(rw, pow.inputs[1], pow.inputs[0]);
  }
  const auto [low, high] = std::ranges::minmax(exponents->to_vector<double>());
  return low == high ? std::optional(low) : std::nullopt;
}

}  // namespace

ValueId base_of_square(const Rewriter& rw, const Node* node) {
  const bool squares = node && ((node->op == Op::Mul && node->inputs[0] == node->inputs[1]) ||
                                (node->op == Op::Pow && exponent_of(rw, *node) == 2));
  return squares ? node->inputs[0] : kAbsent;
}

std::optional<Scaled> match_scaling(const Rewriter& rw, const Node* node) {
  if (!node || (node->op != Op::Mul && node->op != Op::Div)) return std::nullopt;
  const auto split = passes::split_scalar(rw, node);
  if (!split || !std::isnormal(split->second)) return std::nullopt;
  const auto [operand, scalar] = *split;
  if (node->op == Op::Mul) return Scaled{operand, scalar};
  return operand == node->inputs[0] ? std::optional(Scaled{operand, 1 / scalar}) : std::nullopt;
}

std::optional<Scaled> match_gain(const Rewriter& rw, const Ranges& ranges, ValueId value) {
  if (ranges.fits(value)) return std::nullopt;
  const std::optional<Scaled> gain = match_scaling(rw, rw.producer(value));
  return gain && gain->factor > 1 && ranges.fits(gain->operand) ? gain : std::nullopt;
}

std::optional<Root> match_root(const Rewriter& rw, const Node* node) {
  if (!node || (node->op != Op::Sqrt && node->op != Op::Pow)) return std::nullopt;
  const double exponent = node->op == Op::Sqrt ? 0.5 : exponent_of(rw, *node).value_or(0);
  if (std::abs(exponent) != 0.5) return std::nullopt;
  return Root{node->inputs[0], exponent < 0};
}

std::optional<ir::Ints> axes_of(const Module& module, const Node& reduction) {
  const std::optional<int64_t> rank = module.rank(reduction.inputs[0]);
  const Tensor* given = module.constant(reduction.input(1));
  if (!rank || (!given && reduction.input(1) != kAbsent)) return std::nullopt;
  ir::Ints axes = given ? given->to_vector<int64_t>() : ir::Ints{};
  if (axes.empty() && !reduction.attributes.flag("noop_with_empty_axes")) {
    for (int64_t axis = 0; axis < *rank; ++axis) axes.push_back(axis);
  }
  for (int64_t& axis : axes) {
    if (axis < -*rank || axis >= *rank) return std::nullopt;
    if (axis < 0) axis += *rank;
  }
  std::ranges::sort(axes);
  return axes.empty() ? std::nullopt : std::optional(axes);
}

std::optional<double> count_of(const Module& module, const Node& reduction) {
  const std::optional<ir::Ints> axes = axes_of(module, reduction);
  const std::optional<Shape>& shape = module.shape(reduction.inputs[0]);
  if (!axes || !shape) return std::nullopt;
  double count = 1;
  for (const int64_t axis : *axes) {
    if ((*shape)[axis] <= 0) return std::nullopt;
    count *= static_cast<double>((*shape)[axis]);
  }
  return count;
}

bool rearranges(const Node& node) {
  constexpr Op kOps[] = {Op::Identity, Op::Reshape, Op::Flatten,   Op::Squeeze, Op::Unsqueeze,
                         Op::Expand,   Op::Tile,    Op::Transpose, Op::Slice};
  return std::ranges::find(kOps, node.op) != std::end(kOps);
}

Term repeat(Rewriter& rw, const Node& node, ValueIds inputs) {
  return {&rw, rw.add(node.op, std::move(inputs), node.attributes)};
}

Term repeat_on(Rewriter& rw, const Node& node, Term first) {
  ValueIds inputs = node.inputs;
  inputs[0] = first.id;
  return repeat(rw, node, std::move(inputs));
}

Term reduce_like(Rewriter& rw, const Node& reduction, Op op, ValueId operand) {
  // noop_with_empty_axes is dropped: it has no effect here, and would need opset 18.
  ir::Attributes attributes;
  if (!reduction.attributes.flag("keepdims", true)) attributes.set("keepdims", 0);
  ValueIds inputs = reduction.inputs;
  inputs[0] = operand;
  return {&rw, rw.add(op, std::move(inputs), std::move(attributes))};
}

Term times(Rewriter& rw, ValueId value, double factor) {
  if (factor == 1) return {&rw, value};
  const Tensor* constant = rw.module().constant(value);
  if (!constant) return Term{&rw, value} * factor;
  std::vector<double> elements = constant->to_vector<double>();
  for (double& element : elements) element *= factor;
  return {&rw, rw.constant(Tensor::of(constant->shape(), elements).contiguous(constant->dtype()),
                           rw.module().values[value].name)};
}

}  // namespace narrowcast::repairs
