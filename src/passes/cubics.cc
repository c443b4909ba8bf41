#include "passes/cubics.h"

#include "passes/matching.h"

namespace narrowcast::passes {
namespace {

// Exporters spell GELU's cubic with at most six nodes in a row.
constexpr int kMostDepth = 6;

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

std::optional<Cubic> expand_cubic(const Rewriter& rw, ValueId x, ValueId value, int depth) {
  if (value == x) return Cubic{{0, 1}};
  if (const auto scalar = scalar_beside(rw, value, x)) return Cubic{{*scalar}};
  const Node* node = arithmetic_producer(rw, value);
  if (!node || depth == kMostDepth) return std::nullopt;
  const std::optional<Cubic> a = expand_cubic(rw, x, node->inputs[0], depth + 1);
  const std::optional<Cubic> b = expand_cubic(rw, x, node->inputs[1], depth + 1);
  if (!a || !b) return std::nullopt;
  std::optional<Cubic> result = combine(node->op, *a, *b);
  if (!result) return std::nullopt;
  result->steps = a->steps;
  result->steps.insert(result->steps.end(), b->steps.begin(), b->steps.end());
  result->steps.push_back(value);
  return result;
}

}  // namespace

std::optional<Cubic> cubic_in(const Rewriter& rw, ValueId x, ValueId value) {
  return expand_cubic(rw, x, value, 0);
}

ValueIds arithmetic_ancestors(const Rewriter& rw, ValueId value) {
  constexpr size_t kMost = 32;
  ValueIds found{value};
  for (size_t i = 0; i < found.size() && found.size() < kMost; ++i) {
    if (const Node* node = arithmetic_producer(rw, found[i])) {
      found.insert(found.end(), node->inputs.begin(), node->inputs.end());
    }
  }
  return found;
}

}  // namespace narrowcast::passes
