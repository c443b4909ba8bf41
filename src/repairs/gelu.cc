#include <array>

#include "passes/matching.h"
#include "repairs/rules.h"

namespace narrowcast::repairs {
namespace {

// Exporters spell GELU's cubic with at most six nodes in a row.
constexpr int kMostDepth = 6;

struct Cubic {
  std::array<double, 4> coefficients{};
  /// The largest value on the way to it.
  double peak = 0;
};

std::optional<Cubic> product_of(const Cubic& a, const Cubic& b) {
  Cubic product;
  for (size_t i = 0; i < a.coefficients.size(); ++i) {
    for (size_t j = 0; j < b.coefficients.size(); ++j) {
      const double term = a.coefficients[i] * b.coefficients[j];
      if (term == 0) continue;
      if (i + j >= product.coefficients.size()) return std::nullopt;
      product.coefficients[i + j] += term;
    }
  }
  return product;
}

std::optional<Cubic> combine(Op op, Cubic a, const Cubic& b) {
  if (op == Op::Mul) return product_of(a, b);
  if (op == Op::Add) {
    for (size_t i = 0; i < a.coefficients.size(); ++i) a.coefficients[i] += b.coefficients[i];
    return a;
  }
  const double scalar = b.coefficients[0];
  if (b.coefficients != std::array<double, 4>{scalar} || scalar == 0) return std::nullopt;
  if (op == Op::Div) return product_of(a, {{1 / scalar}});
  if (scalar != 2 && scalar != 3) return std::nullopt;
  const std::optional<Cubic> square = product_of(a, a);
  return square && scalar == 3 ? product_of(*square, a) : square;
}

const Node* arithmetic_producer(const Rewriter& rw, ValueId value) {
  const Node* node = rw.producer(value);
  const bool matches = node && (node->op == Op::Add || node->op == Op::Mul || node->op == Op::Div ||
                                node->op == Op::Pow);
  return matches ? node : nullptr;
}

// `value` as a polynomial in `x`.
std::optional<Cubic> cubic_in(const Rewriter& rw, const Ranges& ranges, ValueId x, ValueId value,
                              int depth = 0) {
  if (value == x) return Cubic{{0, 1}};
  if (const auto scalar = passes::scalar_beside(rw, value, x)) return Cubic{{*scalar}};
  const Node* node = arithmetic_producer(rw, value);
  if (!node || depth == kMostDepth) return std::nullopt;
  const std::optional<Cubic> a = cubic_in(rw, ranges, x, node->inputs[0], depth + 1);
  const std::optional<Cubic> b = cubic_in(rw, ranges, x, node->inputs[1], depth + 1);
  if (!a || !b) return std::nullopt;
  std::optional<Cubic> result = combine(node->op, *a, *b);
  if (result) result->peak = std::max({a->peak, b->peak, ranges.peak(value)});
  return result;
}

// The operands of the arithmetic that ends in `value`, nearest first.
ValueIds ancestors_of(const Rewriter& rw, ValueId value) {
  constexpr size_t kMost = 32;
  ValueIds found{value};
  for (size_t i = 0; i < found.size() && found.size() < kMost; ++i) {
    if (const Node* node = arithmetic_producer(rw, found[i])) {
      found.insert(found.end(), node->inputs.begin(), node->inputs.end());
    }
  }
  return found;
}

// A power of two beyond which tanh(linear * x + cubic * x^3) is within 5e-9 of 1.
std::optional<double> saturation_of(double linear, double cubic) {
  constexpr double kSaturated = 10;
  for (const double x : {2, 4, 8, 16, 32}) {
    if ((linear + (cubic * x * x)) * x >= kSaturated) return x;
  }
  return std::nullopt;
}

}  // namespace

Term clip_cubic_under_tanh(Rewriter& rw, const Ranges& ranges, const Node& node) {
  if (node.op != Op::Tanh) return {};
  for (const ValueId candidate : ancestors_of(rw, node.inputs[0])) {
    const std::optional<Cubic> found = cubic_in(rw, ranges, candidate, node.inputs[0]);
    if (!found || ranges.has_room_for(found->peak) || !ranges.fits(candidate)) continue;
    const auto [constant, linear, quadratic, cubic] = found->coefficients;
    if (constant != 0 || quadratic != 0 || linear < 0 || cubic <= 0) continue;
    const std::optional<double> limit = saturation_of(linear, cubic);
    if (!limit) continue;
    const Term x{&rw, candidate};
    const Term clipped = x.apply(Op::Clip, {x.scalar(-*limit), x.scalar(*limit)});
    return ((clipped * clipped * cubic + linear) * clipped).apply(Op::Tanh);
  }
  return {};
}

}  // namespace narrowcast::repairs
