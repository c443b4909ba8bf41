#include "formats/elements.h"
#include "ops/tosa/terms.h"

namespace narrowcast::ops::tosa {
namespace {

template <Op Kind>
void shift(Expansion& e) {
  const Term x = e.input(0);
  const auto bits = static_cast<double>(8 * size_of(x.dtype()));
  const Term amount = require_within(e, wide(e.input(1)), 0, bits - 1, "the shift");
  Term result;
  if (Kind == Op::TosaLOGICAL_LEFT_SHIFT) {
    result = shifted_left(wide(x), amount);
  } else if (Kind == Op::TosaLOGICAL_RIGHT_SHIFT) {
    result = shifted_right(as_unsigned(x), amount);
  } else {
    result =
        (e.attributes().flag("round") ? shifted_right_rounding : shifted_right)(wide(x), amount);
  }
  e.result(result.cast(x.dtype()));
}

void count_leading_zeros(Expansion& e) {
  const Term length = bit_length(as_unsigned(e.input(0)));
  e.result((length.scalar(32) - length).cast(DType::kI32));
}

void multiply(Expansion& e) {
  const Term a = e.input(0);
  const Term b = e.input(1);
  const Term given = single(e.input(2));
  if (!given || a.dtype() != DType::kI32) {
    const Term product = a.cast(result_type(e)) * b.cast(result_type(e));
    const std::string message = "the shift is {}, but only int32 may have one";
    return e.result(given ? require(product, equals(given, 0), message, {given}) : product);
  }
  const Term amount = require_within(e, wide(given), 0, 63, "the shift");
  // Without a shift the product wraps round, and that is no fault.
  const Term exact = shifted_right_rounding(wide(a) * wide(b), amount);
  const Term result = exact.cast(DType::kI32);
  if (is_proven(e)) return e.result(result);
  e.result(require(result, either(within(exact, INT32_MIN, INT32_MAX), equals(amount, 0)),
                   "{} * {} >> {} overflows int32", {a, b, amount}));
}

void table(Expansion& e) {
  const Term x = wide(e.input(0));
  if (e.input(0).dtype() == DType::kI8) return e.result(e.input(1).apply(Op::Gather, {x + 128}));
  const Term entries = wide(e.input(1));
  const Term index = shifted_right(x + 32768, x.scalar(7));
  const Term base = entries.apply(Op::Gather, {index});
  const Term next = entries.apply(Op::Gather, {index + 1});
  const Term slope =
      require_fit(e, next - base, 16, "the table's step from {} to {}", {base, next});
  e.result(((base * 128) + (slope * low_bits(x, 7))).cast(DType::kI32));
}

void rescale(Expansion& e) {
  const ir::Attributes& attributes = e.attributes();
  const auto extended = [&](Term x, std::string_view is_unsigned) {
    return attributes.flag(is_unsigned) ? as_unsigned(x) : wide(x);
  };
  const auto factor = [&](size_t index) {
    return wide(attributes.flag("per_channel") ? e.input(index) : single(e.input(index)));
  };
  // Import has checked a constant zero point. One from a run is checked here.
  const auto zero_point = [&](size_t index, std::string_view is_unsigned) {
    const Term given = single(e.input(index));
    const Term value = extended(given, is_unsigned);
    if (given.dtype() == DType::kI8 || is_proven(e)) return value;
    const bool may_be_half = given.dtype() == DType::kI16 && attributes.flag(is_unsigned);
    return error_unless(value, either(equals(value, 0), equals(value, may_be_half ? 32768 : 0)),
                        "this type cannot have a zero point of {}", value);
  };
  Term x = extended(e.input(0), "input_unsigned");
  if (e.input(3)) x = x - zero_point(3, "input_unsigned");
  const Term multiplier = require_within(e, factor(1), 0, INT32_MAX, "the multiplier");
  const Term amount = require_within(e, factor(2), 2, 62, "the shift");
  const bool scale32 = attributes.flag("scale32");
  if (scale32 && !is_proven(e)) {
    const Term excess = shifted_right(x, amount + -1);
    x = require(x, within(excess, -1, 0), "the value {} does not fit in the {} bits of its shift",
                {x, amount});
  }
  Term y = scaled(x, multiplier, amount, attributes.integer("rounding_mode", 0) == kDoubleRound);
  if (!scale32) y = require_fit(e, y, 32, "{} * {} >> {}", {x, multiplier, amount});
  if (e.input(4)) {
    const Term zero = zero_point(4, "output_unsigned");
    y = scale32 ? y + zero : require_fit(e, y + zero, 32, "{} + {}", {y, zero});
  }
  const DType to = result_type(e);
  const auto [low, high] = limits_of(to);
  const bool is_unsigned = attributes.flag("output_unsigned");
  e.result((is_unsigned ? clamped(y, 0, high - low) : clamped(y, low, high)).cast(to));
}

constexpr Definition kFixedPointExpansions[] = {
    expanded(Op::TosaARITHMETIC_RIGHT_SHIFT, shift<Op::TosaARITHMETIC_RIGHT_SHIFT>),
    expanded(Op::TosaLOGICAL_LEFT_SHIFT, shift<Op::TosaLOGICAL_LEFT_SHIFT>),
    expanded(Op::TosaLOGICAL_RIGHT_SHIFT, shift<Op::TosaLOGICAL_RIGHT_SHIFT>),
    expanded(Op::TosaCLZ, count_leading_zeros),
    expanded(Op::TosaMUL, multiply),
    expanded(Op::TosaRESCALE, rescale),
    expanded(Op::TosaTABLE, table),
};

}  // namespace

std::span<const Definition> fixed_point_expansions() { return kFixedPointExpansions; }

}  // namespace narrowcast::ops::tosa
