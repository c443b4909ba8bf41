#pragma once

#include <array>

#include "rewrite/rewriter.h"

// Recognises a polynomial of degree three or less, such as GELU's, however it is spelled.
namespace narrowcast::passes {

struct Cubic {
  /// Of x^0 to x^3.
  std::array<double, 4> coefficients{};
  /// The values through which it is computed, ending with its own.
  ValueIds steps;
};

/// `value` as a polynomial in `x`, if Add, Mul, Div and Pow make it from `x` and scalars.
std::optional<Cubic> cubic_in(const Rewriter& rw, ValueId x, ValueId value);

/// `value` and the operands of such arithmetic that ends in it, nearest first: the candidates for
/// x.
ValueIds arithmetic_ancestors(const Rewriter& rw, ValueId value);

}  // namespace narrowcast::passes
