#pragma once

#include "ops/expansion.h"
#include "repairs/ranges.h"
#include "rewrite/rewriter.h"

// Matchers and builders that the rules share. A matcher takes a null node, and then finds nothing.
namespace narrowcast::repairs {

using ops::Term;

/// x, if `node` is x * x or pow(x, 2). Otherwise kAbsent.
ValueId base_of_square(const Rewriter& rw, const Node* node);

struct Scaled {
  ValueId operand;
  double factor;
};
/// For a Mul or a Div by a scalar constant that is finite and not zero.
std::optional<Scaled> match_scaling(const Rewriter& rw, const Node* node);

/// For a positive scaling that takes values that fit out of range.
std::optional<Scaled> match_gain(const Rewriter& rw, const Ranges& ranges, ValueId value);

struct Root {
  ValueId radicand;
  bool inverse;
};
/// For a Sqrt, or a Pow by 0.5 or -0.5.
std::optional<Root> match_root(const Rewriter& rw, const Node* node);

/// The axes of a Reduce node in ascending order, where they and the rank are known.
std::optional<ir::Ints> axes_of(const Module& module, const Node& reduction);
/// How many elements go into each result of a Reduce node, where every input gives the same.
std::optional<double> count_of(const Module& module, const Node& reduction);

/// True if `node` only gives its first operand another shape or order.
bool rearranges(const Node& node);

/// A copy of `node` that reads `inputs`.
Term repeat(Rewriter& rw, const Node& node, ValueIds inputs);
/// A copy of `node` that reads `first` in place of its first operand.
Term repeat_on(Rewriter& rw, const Node& node, Term first);
/// `op` of `operand`, over the axes of `reduction`, which axes_of must know.
Term reduce_like(Rewriter& rw, const Node& reduction, Op op, ValueId operand);
/// `value` times `factor`; a constant if `value` is one.
Term times(Rewriter& rw, ValueId value, double factor);

}  // namespace narrowcast::repairs
