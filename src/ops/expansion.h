#pragma once

#include "ops/builder.h"

namespace narrowcast::ops {

/// A value under construction. Its operators add nodes, so that expansions read as formulas.
/// A plain number stands for a scalar of the other operand's type.
struct Term {
  Builder* builder = nullptr;
  ValueId id = kAbsent;

  explicit operator bool() const { return id != kAbsent; }
  DType dtype() const { return builder->module().dtype(id); }
  /// Absent where even the rank is unknown.
  const std::optional<Shape>& shape() const { return builder->module().shape(id); }
  std::optional<int64_t> rank() const { return builder->module().rank(id); }

  /// op(this, others...).
  Term apply(Op op, std::initializer_list<Term> others = {}, ir::Attributes attributes = {}) const;
  Term cast(DType to) const { return {builder, builder->cast(id, to)}; }
  Term scalar(double value) const { return {builder, builder->scalar(value, dtype())}; }
  Term ints(const ir::Ints& values) const { return {builder, builder->ints(values)}; }
  /// Elements `first` to `last` - 1 along `axis`.
  Term slice(int64_t axis, int64_t first, int64_t last) const;
  /// The size of one axis, as a vector of one element.
  Term size_along(int64_t axis) const;
  /// The numbers of this tensor's axes from `first`, which may be negative, to the last.
  Term axes_from(int64_t first) const;
  /// This vector, reshaped to broadcast along axis 1 of `image`.
  Term along_channels_of(Term image) const;

  /// The size of one axis if it is known before the model runs, or else kDynamic.
  int64_t known_size(int64_t axis) const;
  /// This tensor, known to have that rank. If it has another, that is an error now or in a run.
  Term with_rank(int64_t expected) const;
  Term reshaped(Term shape) const { return apply(Op::Reshape, {shape}); }
  Term reshaped(std::initializer_list<int64_t> shape) const { return reshaped(ints(shape)); }
  Term squeezed(const ir::Ints& axes) const { return apply(Op::Squeeze, {ints(axes)}); }
  Term unsqueezed(const ir::Ints& axes) const { return apply(Op::Unsqueeze, {ints(axes)}); }
  Term transposed(const ir::Ints& order) const;
  /// With `filler` at the ends of `axis`. Each count is a vector of one element.
  Term padded(int64_t axis, Term before, Term after, double filler = 0) const;
};

Term concat(const std::vector<Term>& parts, int64_t axis);
/// The vector 0, 1, ..., `count` - 1, where `count` has one element.
Term count_up_to(Term count);

// clang-format off
inline Term operator+(Term a, Term b) { return a.apply(Op::Add, {b}); }
inline Term operator-(Term a, Term b) { return a.apply(Op::Sub, {b}); }
inline Term operator*(Term a, Term b) { return a.apply(Op::Mul, {b}); }
inline Term operator/(Term a, Term b) { return a.apply(Op::Div, {b}); }
inline Term operator+(Term a, double b) { return a + a.scalar(b); }
inline Term operator*(Term a, double b) { return a * a.scalar(b); }
inline Term max(Term a, Term b) { return a.apply(Op::Maximum, {b}); }
inline Term min(Term a, Term b) { return a.apply(Op::Minimum, {b}); }
inline Term where(Term condition, Term a, Term b) { return condition.apply(Op::Where, {a, b}); }
// clang-format on

inline Term clamped(Term x, double low, double high) {
  return min(max(x, x.scalar(low)), x.scalar(high));
}

/// One node, as the function that expands it sees it.
class Expansion {
 public:
  /// Adds the expansion of `node` to `builder`, and returns a value for each of its outputs.
  static ValueIds of(Builder& builder, const ir::Node& node);

  Builder& builder() const { return builder_; }
  const ir::Node& node() const { return node_; }
  const ir::Attributes& attributes() const { return node_.attributes; }
  Term input(size_t index) const { return {&builder_, node_.input(index)}; }
  bool wants(size_t output) const { return node_.output(output) != kAbsent; }

  /// Sets the next output.
  void result(Term value) { results_.push_back(value.id); }

 private:
  Expansion(Builder& builder, const ir::Node& node) : builder_(builder), node_(node) {}

  Builder& builder_;
  const ir::Node& node_;
  ValueIds results_;
};

}  // namespace narrowcast::ops
