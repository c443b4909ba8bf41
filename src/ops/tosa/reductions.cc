#include <cmath>

#include "formats/elements.h"
#include "ops/tosa/terms.h"

namespace narrowcast::ops::tosa {
namespace {

Term reduced(const Expansion& e, Op op, Term x) { return x.apply(op, {x.ints({axis_of(e)})}); }

Term pooled(const Expansion& e, Op op, Term x, bool count_padding = false) {
  ir::Attributes attributes = onnx_window(e.attributes());
  if (count_padding) attributes.set("count_include_pad", 1);
  return channels_last(channels_first(x).apply(op, {}, attributes));
}

// `reduce` of `x`. To ignore NaNs, they are replaced by the identity `far`. If all elements are
// NaN, so is the result.
Term extreme_of(const Expansion& e, Term x, double far, FunctionRef<Term(Term)> reduce) {
  if (!ignores_nans(e)) return reduce(x);
  const auto without_nans = [&](Term other) {
    return reduce(where(is_nan(x), x.scalar(far), other));
  };
  return where(equals(without_nans(x.scalar(0)), far), x.scalar(NAN), without_nans(x));
}

template <Op Core>
void reduce(Expansion& e) {
  e.result(reduced(e, Core, e.input(0)));
}

template <Op Core>
void reduce_to_extreme(Expansion& e) {
  const double far = Core == Op::ReduceMax ? -INFINITY : INFINITY;
  e.result(extreme_of(e, e.input(0), far, [&](Term x) { return reduced(e, Core, x); }));
}

void sum(Expansion& e) {
  const Term x = e.input(0);
  if (is_float(x.dtype()) || is_proven(e)) return reduce<Op::ReduceSum>(e);
  const Term sums = wide(x).apply(Op::CumSum, {number(x, axis_of(e))});
  const Term checked = require_fit(e, sums, 32, "the sum {}, on adding {},", {sums, x});
  e.result(checked.slice(axis_of(e), -1, INT64_MAX).cast(DType::kI32));
}

// The first place that holds the largest value, which is NaN if one propagates.
void argmax(Expansion& e) {
  Term x = e.input(0);
  if (is_float(x.dtype())) {
    const Term largest =
        extreme_of(e, x, -INFINITY, [&](Term t) { return reduced(e, Op::ReduceMax, t); });
    x = either(x.apply(Op::Equal, {largest}), both(is_nan(x), is_nan(largest)));
  }
  e.result(x.apply(Op::ArgMax, {}, {{"axis", axis_of(e)}, {"keepdims", 0}}).cast(DType::kI32));
}

void max_pool(Expansion& e) {
  const Term x = e.input(0);
  e.result(extreme_of(e, x, -INFINITY, [&](Term t) { return pooled(e, Op::MaxPool, t); }));
}

// The sum of the integers in each window. They are small enough for FP64 to give it exactly.
Term window_sums(const Expansion& e, Term x) {
  const auto taps = static_cast<double>(e.attributes().dims("kernel", {}).elements());
  return wide((pooled(e, Op::AveragePool, x.cast(DType::kF64), true) * taps).apply(Op::Round));
}

void average_pool(Expansion& e) {
  const DType dtype = e.input(0).dtype();
  if (is_float(dtype) || is_minifloat(dtype)) {
    return e.result(uncentred(e, pooled(e, Op::AveragePool, centred(e, 0, 1, dtype)), 2));
  }
  const Term x = centred(e, 0, 1, DType::kI64);
  const Term exact = window_sums(e, x);
  const Term sums = require_fit(e, exact, 32, "the sum {}", {exact});
  const Shape shape = shape_of(x);
  const Term counts =
      window_sums(e, x.scalar(1).apply(Op::Expand, {x.ints({1, shape[1], shape[2], 1})}));
  // The specification's reciprocal_scale.
  const Term bits = bit_length(counts + -1);
  const Term multipliers = shifted_left(x.scalar(0x1p30 + 1), bits) / counts;
  const auto [low, high] = limits_of(dtype);
  e.result(
      clamped(uncentred(e, scaled(sums, multipliers, bits + 30, false), 2), low, high).cast(dtype));
}

constexpr Definition kReductionExpansions[] = {
    expanded(Op::TosaARGMAX, argmax),
    expanded(Op::TosaAVG_POOL2D, average_pool),
    expanded(Op::TosaMAX_POOL2D, max_pool),
    expanded(Op::TosaREDUCE_ALL, reduce<Op::ReduceMin>),
    expanded(Op::TosaREDUCE_ANY, reduce<Op::ReduceMax>),
    expanded(Op::TosaREDUCE_MAX, reduce_to_extreme<Op::ReduceMax>),
    expanded(Op::TosaREDUCE_MIN, reduce_to_extreme<Op::ReduceMin>),
    expanded(Op::TosaREDUCE_PRODUCT, reduce<Op::ReduceProd>),
    expanded(Op::TosaREDUCE_SUM, sum),
};

}  // namespace

std::span<const Definition> reduction_expansions() { return kReductionExpansions; }

}  // namespace narrowcast::ops::tosa
