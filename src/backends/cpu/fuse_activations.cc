#include <cmath>
#include <numbers>

#include "backends/cpu/fusions.h"
#include "kernels/functions.h"
#include "passes/cubics.h"
#include "passes/matching.h"

namespace narrowcast::cpu {
namespace {

using kernels::Unary;

// Matches the factor that gates x in x * gate(x).
class Gate {
 public:
  Gate(const Rewriter& rw, ValueId x, double tolerance) : rw_(rw), x_(x), tolerance_(tolerance) {}

  std::optional<Unary> match(ValueId gate, double coefficient) const {
    const Node* sigmoid = rw_.producer(gate, Op::Sigmoid);
    if (sigmoid && sigmoid->inputs[0] == x_ && coefficient == 1) return Unary::kSilu;
    if (is_hard_ramp(gate, coefficient)) return Unary::kHardSwish;
    const ValueId odd = operand_with(gate, Op::Add, 1);
    if (coefficient != 0.5) return std::nullopt;
    const Node* erf = rw_.producer(odd, Op::Erf);
    if (erf && is_multiple(erf->inputs[0], std::sqrt(0.5))) return Unary::kGeluErf;
    const Node* tanh = rw_.producer(odd, Op::Tanh);
    if (tanh && is_gelu_cubic(tanh->inputs[0])) return Unary::kGeluTanh;
    return std::nullopt;
  }

 private:
  // y, if `value` is op(y, scalar).
  ValueId operand_with(ValueId value, Op op, double scalar) const {
    const auto split = passes::split_scalar(rw_, rw_.producer(value, op));
    return split && passes::is_about(split->second, scalar, tolerance_) ? split->first : kAbsent;
  }

  bool is_multiple(ValueId value, double coefficient) const {
    const passes::Monomial monomial = passes::monomial_of(rw_, value);
    return passes::is_about(monomial.coefficient, coefficient, tolerance_) &&
           monomial.factors == ValueIds{x_};
  }

  // sqrt(2 / pi) * (x + 0.044715 * x^3) in any spelling. x may be clipped where that has no effect.
  bool is_gelu_cubic(ValueId value) const {
    const double slope = std::sqrt(2 / std::numbers::pi);
    return std::ranges::any_of(passes::arithmetic_ancestors(rw_, value), [&](ValueId variable) {
      if (!is_x_where_it_matters(variable)) return false;
      const std::optional<passes::Cubic> found = passes::cubic_in(rw_, variable, value);
      if (!found) return false;
      const auto [constant, linear, quadratic, cubic] = found->coefficients;
      // The last may be the product of two rounded constants.
      return constant == 0 && quadratic == 0 && passes::is_about(linear, slope, tolerance_) &&
             passes::is_about(cubic, slope * 0.044715, 2 * tolerance_);
    });
  }

  // True of x, and of x clipped so far out that the tanh is 1 or -1 in fp32 anyway.
  bool is_x_where_it_matters(ValueId value) const {
    constexpr double kFar = 5.25;
    while (value != x_) {
      const Node* upper = rw_.producer(value, Op::Minimum);
      const auto bound =
          passes::split_scalar(rw_, upper ? upper : rw_.producer(value, Op::Maximum));
      if (!bound || !((upper ? bound->second : -bound->second) >= kFar)) return false;
      value = bound->first;
    }
    return true;
  }

  // coefficient * clip(x * slope + offset, 0, top), if that is clip(x / 6 + 1 / 2, 0, 1).
  bool is_hard_ramp(ValueId value, double coefficient) const {
    const double top = 1 / coefficient;
    const ValueId line = operand_with(operand_with(value, Op::Minimum, top), Op::Maximum, 0);
    const ValueId scaled = operand_with(line, Op::Add, top / 2);
    return scaled != kAbsent && is_multiple(scaled, top / 6);
  }

  const Rewriter& rw_;
  ValueId x_;
  double tolerance_;
};

// How closely a constant is written: by exporters in fp32, and by rounding in the 16-bit types.
double tolerance_of(DType declared) {
  return declared == DType::kBF16  ? 0x1p-8
         : declared == DType::kF16 ? 0x1p-11
                                   : passes::kAsExported;
}

bool fuse_activation(Rewriter& rw, Node& node, std::span<const DType> declared) {
  if (rw.module().dtype(node.output()) != DType::kF32) return false;
  const double tolerance =
      tolerance_of(node.output() < std::ssize(declared) ? declared[node.output()] : DType::kF32);
  const passes::Monomial product = passes::monomial_of(rw, node);
  for (size_t side = 0; side < 2 && product.factors.size() == 2; ++side) {
    const ValueId x = product.factors[side];
    if (const auto function =
            Gate(rw, x, tolerance).match(product.factors[1 - side], product.coefficient)) {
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
  const std::optional<double> exponent = passes::scalar_beside(rw, node.inputs[1], x);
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

void fuse_activations(Module& module, std::span<const DType> declared) {
  Rewriter::apply(module,
                  [&](Rewriter& rw, Node& node) { return fuse_activation(rw, node, declared); });
}

}  // namespace narrowcast::cpu
