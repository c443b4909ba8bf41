#include "ops/tosa/terms.h"

#include <fmt/format.h>

#include <cmath>

#include "base/errors.h"
#include "ops/require.h"

namespace narrowcast::ops::tosa {
namespace {

// Only int8 may have a zero point. Import has refused a constant one of another type.
Term with_zero_point(Term x, Op op, Term zero_point) {
  if (!zero_point) return x;
  if (zero_point.dtype() == DType::kI8) return x.apply(op, {single(zero_point).cast(x.dtype())});
  return error_unless(x, equals(zero_point, 0), "this type cannot have a zero point of {}",
                      zero_point);
}

}  // namespace

Term within(Term x, double low, double high) {
  return both(at_least(x, low), x.apply(Op::LessOrEqual, {x.scalar(high)}));
}

Shape shape_of(Term x) {
  const std::optional<Shape>& shape = x.shape();
  if (!shape || shape->contains(kDynamic)) fail("the operands' shapes do not fit each other");
  return *shape;
}

ir::Ints sizes_of(Term operand) {
  const Tensor* constant = operand.builder->module().constant(operand.id);
  if (!constant) fail("a shape must be a constant");
  return constant->to_vector<int64_t>();
}

Term single(Term operand) { return operand ? operand.squeezed({0}) : operand; }

Term number(Term x, int64_t value) {
  return {x.builder, x.builder->constant(Tensor::scalar(value))};
}

Term numbers(Term x, int64_t count) { return count_up_to(number(x, count)); }

Term channels_first(Term image) {
  return image.transposed(image.rank() == 4 ? ir::Ints{0, 3, 1, 2} : ir::Ints{0, 4, 1, 2, 3});
}

Term channels_last(Term image) {
  return image.transposed(image.rank() == 4 ? ir::Ints{0, 2, 3, 1} : ir::Ints{0, 2, 3, 4, 1});
}

ir::Ints starts_then_ends(const ir::Ints& pads) {
  ir::Ints ordered(pads.size());
  for (size_t i = 0; i < pads.size(); ++i) ordered[(i % 2 * pads.size() / 2) + (i / 2)] = pads[i];
  return ordered;
}

ir::Attributes onnx_window(const ir::Attributes& attributes) {
  ir::Attributes window{{"pads", starts_then_ends(*attributes.find<ir::Ints>("pad"))},
                        {"strides", *attributes.find<ir::Ints>("stride")}};
  if (const auto* sizes = attributes.find<ir::Ints>("dilation")) window.set("dilations", *sizes);
  if (const auto* sizes = attributes.find<ir::Ints>("kernel")) window.set("kernel_shape", *sizes);
  // A local error bound rules out Winograd's method in fast mode.
  if (attributes.flag("local_bound")) window.set("local_bound", 1);
  // Only under the specification's extra_multiplies is padding multiplied, so that an infinite
  // weight gives NaN.
  if (attributes.has("dilation") && !attributes.flag("extra_multiplies"))
    window.set("skips_padding", 1);
  return window;
}

Term shifted_left(Term x, Term amount) {
  return x.apply(Op::BitShift, {amount}, {{"direction", "LEFT"}});
}

Term shifted_right(Term x, Term amount) {
  return x.apply(Op::BitShift, {amount}, {{"direction", "RIGHT"}});
}

Term shifted_right_rounding(Term x, Term amount) {
  return shifted_right(x, amount) + low_bits(shifted_right(x + x, amount), 1);
}

Term low_bits(Term x, int64_t count) {
  return x.apply(Op::BitwiseAnd, {x.scalar(std::exp2(count) - 1)});
}

Term as_unsigned(Term x) { return low_bits(wide(x), 8 * size_of(x.dtype())); }

Term bit_length(Term x) {
  Term length = x.scalar(0);
  for (const double bits : {16, 8, 4, 2, 1}) {
    const Term step = where(at_least(x, std::exp2(bits)), x.scalar(bits), x.scalar(0));
    x = shifted_right(x, step);
    length = length + step;
  }
  return length + x;
}

DType result_type(const Expansion& e) {
  const DType first = e.input(0).dtype();
  const DType to = e.attributes().dtype("to", first);
  return is_float(first) && is_float(to) && size_of(first) > size_of(to) ? first : to;
}

Term require(Term value, Term holds, const std::string& message,
             std::initializer_list<Term> shown) {
  return require_that(value, holds, message, shown, Breach::kUnpredictable);
}

Term error_unless(Term value, Term holds, const std::string& message, Term shown) {
  return require_that(value, holds, message, {shown});
}

Term require_within(const Expansion& e, Term x, double low, double high, std::string_view what) {
  if (is_proven(e)) return x;
  return require(x, within(x, low, high),
                 fmt::format("{} is {{}}; expected {:.0f} to {:.0f}", what, low, high), {x});
}

Term require_fit(const Expansion& e, Term x, int bits, const std::string& formula,
                 std::initializer_list<Term> shown) {
  if (is_proven(e)) return x;
  const double limit = std::exp2(bits - 1);
  return require(x, within(x, -limit, limit - 1), fmt::format("{} overflows int{}", formula, bits),
                 shown);
}

Term centred(const Expansion& e, size_t index, size_t zero_point, DType dtype) {
  return with_zero_point(e.input(index).cast(dtype), Op::Sub, e.input(zero_point));
}

Term uncentred(const Expansion& e, Term x, size_t zero_point) {
  return with_zero_point(x, Op::Add, e.input(zero_point));
}

Term scaled(Term x, Term multiplier, Term shift, bool double_round) {
  Term half = shifted_left(x.scalar(1), shift + -1);
  if (double_round) {
    const Term nudge = where(at_least(shift, 32), x.scalar(0x1p30), x.scalar(0));
    half = where(at_least(x, 0), half + nudge, half - nudge);
  }
  return shifted_right((x * multiplier) + half, shift);
}

}  // namespace narrowcast::ops::tosa
