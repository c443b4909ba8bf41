#include <cmath>
#include <numbers>

#include "cpu/fusions.h"
#include "cpu/matching.h"
#include "kernels/functions.h"

namespace narrowcast::cpu {
namespace {

using kernels::Unary;

// Matches the factor that gates x in x * gate(x).
class Gate {
 public:
  Gate(const Rewriter& rw, ValueId x) : rw_(rw), x_(x) {}

  std::optional<Unary> match(ValueId gate, double coefficient) const {
    const Node* sigmoid = rw_.producer(gate, Op::Sigmoid);
    if (sigmoid && sigmoid->inputs[0] == x_ && coefficient == 1) return Unary::kSilu;
    if (is_hard_ramp(gate, coefficient)) return Unary::kHardSwish;
    const ValueId odd = operand_with(gate, Op::Add, 1);
    if (coefficient != 0.5) return std::nullopt;
    const Node* erf = rw_.producer(odd, Op::Erf);
    if (erf && is_power(erf->inputs[0], std::sqrt(0.5), 1)) return Unary::kGeluErf;
    const Node* tanh = rw_.producer(odd, Op::Tanh);
    if (tanh && is_gelu_cubic(tanh->inputs[0])) return Unary::kGeluTanh;
    return std::nullopt;
  }

 private:
  // y, if `value` is op(y, scalar).
  ValueId operand_with(ValueId value, Op op, double scalar) const {
    const auto split = split_scalar(rw_, rw_.producer(value, op));
    return split && is_about(split->second, scalar) ? split->first : kAbsent;
  }

  bool is_power(ValueId value, double coefficient, size_t exponent) const {
    const Monomial monomial = monomial_of(rw_, value);
    return is_about(monomial.coefficient, coefficient) &&
           monomial.factors == ValueIds(exponent, x_);
  }

  // sqrt(2 / pi) * (x + 0.044715 * x^3)
  bool is_gelu_cubic(ValueId value) const {
    const Monomial outer = monomial_of(rw_, value);
    if (outer.factors.size() != 1 ||
        !is_about(outer.coefficient, std::sqrt(2 / std::numbers::pi))) {
      return false;
    }
    const Node* sum = rw_.producer(outer.factors[0], Op::Add);
    if (!sum || (sum->inputs[0] != x_ && sum->inputs[1] != x_)) return false;
    return is_power(sum->inputs[sum->inputs[0] == x_ ? 1 : 0], 0.044715, 3);
  }

  // coefficient * clip(x * slope + offset, 0, top), if that is clip(x / 6 + 1 / 2, 0, 1).
  bool is_hard_ramp(ValueId value, double coefficient) const {
    const double top = 1 / coefficient;
    const ValueId line = operand_with(operand_with(value, Op::Minimum, top), Op::Maximum, 0);
    const ValueId scaled = operand_with(line, Op::Add, top / 2);
    return scaled != kAbsent && is_power(scaled, top / 6, 1);
  }

  const Rewriter& rw_;
  ValueId x_;
};

bool fuse(Rewriter& rw, Node& node) {
  if (rw.module().dtype(node.output()) != DType::kF32) return false;
  const Monomial product = monomial_of(rw, node);
  for (size_t side = 0; side < 2 && product.factors.size() == 2; ++side) {
    const ValueId x = product.factors[side];
    if (const auto function = Gate(rw, x).match(product.factors[1 - side], product.coefficient)) {
      rw.emit(
          {.op = Op::FusedActivation, .inputs = {x}, .outputs = node.outputs, .plan = *function});
      return true;
    }
  }
  return false;
}

// Whether `value` is built from squares, as a variance or a squared norm is.
bool is_never_negative(const Rewriter& rw, ValueId value, int depth = 0) {
  constexpr int kMostDepth = 6;
  if (const Tensor* constant = rw.module().constant(value)) {
    return std::ranges::none_of(constant->to_vector<double>(), [](double x) { return x < 0; });
  }
  const Node* node = depth < kMostDepth ? rw.producer(value) : nullptr;
  if (!node) return false;
  const auto holds_for = [&](ValueId input) { return is_never_negative(rw, input, depth + 1); };
  if (node->op == Op::ReduceSum || node->op == Op::ReduceMean) return holds_for(node->inputs[0]);
  if (node->op == Op::Abs || (node->op == Op::Mul && node->inputs[0] == node->inputs[1]))
    return true;
  return (node->op == Op::Add || node->op == Op::Mul) &&
         std::ranges::all_of(node->inputs, holds_for);
}

bool simplify_power(Rewriter& rw, Node& node) {
  if (node.op != Op::Pow || rw.module().dtype(node.output()) != DType::kF32) return false;
  const ValueId x = node.inputs[0];
  const std::optional<double> exponent = scalar_beside(rw, node.inputs[1], x);
  if (exponent == 2) {
    rw.define(node.output(), rw.add(Op::Mul, {x, x}));
  } else if (exponent == 3) {
    rw.define(node.output(), rw.add(Op::Mul, {rw.add(Op::Mul, {x, x}), x}));
  } else if (exponent == 0.5 && is_never_negative(rw, x)) {
    // The two differ at minus infinity, whose square root is NaN.
    rw.define(node.output(), rw.add(Op::Sqrt, {x}));
  } else {
    return false;
  }
  return true;
}

}  // namespace

void simplify_arithmetic(Module& module) { Rewriter::apply(module, &simplify_power); }

void fuse_activations(Module& module) { Rewriter::apply(module, &fuse); }

}  // namespace narrowcast::cpu
