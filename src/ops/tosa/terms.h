#pragma once

#include "ops/expansion.h"
#include "ops/tosa/tosa.h"

// What the expansions of TOSA's operators share. Integers are computed in int64.
namespace narrowcast::ops::tosa {

inline Term wide(Term x) { return x.cast(DType::kI64); }
inline Term is_nan(Term x) { return x.apply(Op::IsNaN); }
inline Term equals(Term x, double value) { return x.apply(Op::Equal, {x.scalar(value)}); }
inline Term at_least(Term x, double low) { return x.apply(Op::GreaterOrEqual, {x.scalar(low)}); }
inline Term both(Term a, Term b) { return a.apply(Op::And, {b}); }
inline Term either(Term a, Term b) { return a.apply(Op::Or, {b}); }
Term within(Term x, double low, double high);

Shape shape_of(Term x);
/// The elements of a shape operand.
ir::Ints sizes_of(Term operand);
/// An operand of shape [1] as a scalar, so that broadcasting it adds no axis. Absent if `operand`
/// is.
Term single(Term operand);

/// An int64 constant of rank zero, and the vector 0, 1, ..., `count` - 1, for the builder of `x`.
Term number(Term x, int64_t value);
Term numbers(Term x, int64_t count);

/// Between TOSA's layout of an image and ONNX's.
Term channels_first(Term image);
Term channels_last(Term image);
/// The pads of each axis in turn, in the order of ONNX's.
ir::Ints starts_then_ends(const ir::Ints& pads);

/// For integers. A right shift keeps the sign.
Term shifted_left(Term x, Term amount);
Term shifted_right(Term x, Term amount);
/// The same, plus the last bit that is shifted out.
Term shifted_right_rounding(Term x, Term amount);
Term low_bits(Term x, int64_t count);
/// The bits of an integer, read as an unsigned int64.
Term as_unsigned(Term x);
/// The place of the highest bit that is set, plus one, for int64 values from 0 to 2^32 - 1.
Term bit_length(Term x);

/// The type of the node's result. A float is never narrower than the first operand, so that a
/// widened node stays wide.
DType result_type(const Expansion& e);
inline int64_t axis_of(const Expansion& e) { return e.attributes().integer("axis", 0); }
inline bool ignores_nans(const Expansion& e) {
  return is_float(e.input(0).dtype()) && e.attributes().integer("nan_mode", 0) == kIgnoreNans;
}
inline bool is_proven(const Expansion& e) { return e.attributes().flag("proven"); }

/// A REQUIRE: passes `value` through, and makes the run unpredictable unless all of `holds` is
/// true.
Term require(Term value, Term holds, const std::string& message, std::initializer_list<Term> shown);
/// The same for an ERROR_IF whose operands are known only in a run.
Term error_unless(Term value, Term holds, const std::string& message, Term shown);
/// `x`, which must lie from `low` to `high` unless the node is proven. `what` names it.
Term require_within(const Expansion& e, Term x, double low, double high, std::string_view what);
/// `x`, which must fit in a signed integer of `bits` bits unless the node is proven.
Term require_fit(const Expansion& e, Term x, int bits, const std::string& formula,
                 std::initializer_list<Term> shown);

/// Operand `index` as `dtype`, less the zero point that is operand `zero_point`.
Term centred(const Expansion& e, size_t index, size_t zero_point, DType dtype);
/// `x` plus the zero point that is operand `zero_point`.
Term uncentred(const Expansion& e, Term x, size_t zero_point);

/// The specification's apply_scale: `x` times `multiplier` over 2^`shift`, rounded.
Term scaled(Term x, Term multiplier, Term shift, bool double_round);

template <Op Core>
void as_core(Expansion& e) {
  e.result({&e.builder(), e.builder().add(Core, e.node().inputs)});
}

}  // namespace narrowcast::ops::tosa
