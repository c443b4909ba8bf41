#include "formats/elements.h"
#include "ops/tosa/terms.h"
#include "tensor/reader.h"

namespace narrowcast::ops::tosa {
namespace {

template <Op Core>
void add_or_subtract(Expansion& e) {
  const Term a = e.input(0);
  const Term b = e.input(1);
  if (is_float(a.dtype()) || is_proven(e)) return as_core<Core>(e);
  const Term exact = wide(a).apply(Core, {wide(b)});
  e.result(
      require_fit(e, exact, 32, Core == Op::Add ? "{} + {}" : "{} - {}", {a, b}).cast(DType::kI32));
}

void absolute(Expansion& e) {
  const Term x = e.input(0);
  if (is_float(x.dtype())) return as_core<Op::Abs>(e);
  e.result(require_fit(e, wide(x).apply(Op::Abs), 32, "|{}|", {x}).cast(DType::kI32));
}

void negate(Expansion& e) {
  const DType dtype = e.input(0).dtype();
  const Term x = centred(e, 0, 1, is_float(dtype) ? dtype : DType::kI64);
  const Term negated = uncentred(e, x.apply(Op::Neg), 2);
  if (is_float(dtype)) return e.result(negated);
  const auto [low, high] = limits_of(dtype);
  const Term result = dtype == DType::kI32 ? require_fit(e, negated, 32, "-({})", {x})
                                           : clamped(negated, low, high);
  e.result(result.cast(dtype));
}

void divide(Expansion& e) {
  const Term a = e.input(0);
  const Term b = e.input(1);
  const Term divisor = require(b, equals(b, 0).apply(Op::Not), "the divisor is {}", {b});
  e.result(require_fit(e, wide(a) / wide(divisor), 32, "{} / {}", {a, b}).cast(DType::kI32));
}

template <Op Core>
void extreme(Expansion& e) {
  if (!ignores_nans(e)) return as_core<Core>(e);
  const Term a = e.input(0);
  const Term b = e.input(1);
  e.result(where(is_nan(a), b, where(is_nan(b), a, a.apply(Core, {b}))));
}

void clamp(Expansion& e) {
  const Term x = e.input(0);
  const auto low = scalar_of<double>(*e.attributes().find<Tensor>("min_val"));
  const auto high = scalar_of<double>(*e.attributes().find<Tensor>("max_val"));
  const Term result = clamped(x, low, high);
  e.result(ignores_nans(e) ? where(is_nan(x), x.scalar(low), result) : result);
}

void power(Expansion& e) {
  const Term x = e.input(0);
  const Term y = e.input(1);
  const auto is_finite = [](Term t) { return equals(t - t, 0); };
  const auto is_positive = [](Term t) { return t.apply(Op::Greater, {t.scalar(0)}); };
  const Term defined = either(is_positive(x), both(equals(x, 0), is_positive(y)));
  // The absolute value makes -0 a zero like the other.
  e.result(require(x.apply(Op::Abs).apply(Op::Pow, {y}),
                   both(defined, both(is_finite(x), is_finite(y))),
                   "{} to the power of {}; expected finite values, and a positive base or else "
                   "zero with a positive exponent",
                   {x, y}));
}

void reciprocal_root(Expansion& e) { e.result(e.input(0).apply(Op::Sqrt).apply(Op::Reciprocal)); }

void cast(Expansion& e) {
  Term x = e.input(0);
  const DType to = e.attributes().dtype("to", DType::kNone);
  if (is_float(x.dtype()) && !is_float(to) && !is_minifloat(to)) {
    x = require(x, is_nan(x).apply(Op::Not), "an integer cannot hold {}", {x}).apply(Op::Round);
  }
  e.result(x.apply(Op::Cast, {}, {{"to", ir::number_of(to)}, {"saturate", 0}}));
}

constexpr Definition kElementwiseExpansions[] = {
    expanded(Op::TosaABS, absolute),
    expanded(Op::TosaADD, add_or_subtract<Op::Add>),
    expanded(Op::TosaBITWISE_AND, as_core<Op::BitwiseAnd>),
    expanded(Op::TosaBITWISE_NOT, as_core<Op::BitwiseNot>),
    expanded(Op::TosaBITWISE_OR, as_core<Op::BitwiseOr>),
    expanded(Op::TosaBITWISE_XOR, as_core<Op::BitwiseXor>),
    expanded(Op::TosaCAST, cast),
    expanded(Op::TosaCEIL, as_core<Op::Ceil>),
    expanded(Op::TosaCLAMP, clamp),
    expanded(Op::TosaCOS, as_core<Op::Cos>),
    expanded(Op::TosaEQUAL, as_core<Op::Equal>),
    expanded(Op::TosaERF, as_core<Op::Erf>),
    expanded(Op::TosaEXP, as_core<Op::Exp>),
    expanded(Op::TosaFLOOR, as_core<Op::Floor>),
    expanded(Op::TosaGREATER, as_core<Op::Greater>),
    expanded(Op::TosaGREATER_EQUAL, as_core<Op::GreaterOrEqual>),
    expanded(Op::TosaINTDIV, divide),
    expanded(Op::TosaLOG, as_core<Op::Log>),
    expanded(Op::TosaLOGICAL_AND, as_core<Op::And>),
    expanded(Op::TosaLOGICAL_NOT, as_core<Op::Not>),
    expanded(Op::TosaLOGICAL_OR, as_core<Op::Or>),
    expanded(Op::TosaLOGICAL_XOR, as_core<Op::Xor>),
    expanded(Op::TosaMAXIMUM, extreme<Op::Maximum>),
    expanded(Op::TosaMINIMUM, extreme<Op::Minimum>),
    expanded(Op::TosaNEGATE, negate),
    expanded(Op::TosaPOW, power),
    expanded(Op::TosaRECIPROCAL, as_core<Op::Reciprocal>),
    expanded(Op::TosaRSQRT, reciprocal_root),
    expanded(Op::TosaSELECT, as_core<Op::Where>, Role::kMovement),
    expanded(Op::TosaSIGMOID, as_core<Op::Sigmoid>),
    expanded(Op::TosaSIN, as_core<Op::Sin>),
    expanded(Op::TosaSUB, add_or_subtract<Op::Sub>),
    expanded(Op::TosaTANH, as_core<Op::Tanh>),
};

}  // namespace

std::span<const Definition> elementwise_expansions() { return kElementwiseExpansions; }

}  // namespace narrowcast::ops::tosa
