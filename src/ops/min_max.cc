#include "ops/min_max.h"

#include <fmt/format.h>

#include <cmath>
#include <limits>

#include "base/errors.h"
#include "ops/require.h"
#include "tensor/reader.h"
#include "tensor/views.h"

namespace narrowcast::ops::min_max {
namespace {

constexpr double kSteps = 255;
constexpr double kSignedOffset = 128;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

const Tensor* constant_of(Term x) { return x.builder->module().constant(x.id); }
Term span_of(Range range) { return range.max - range.min; }
Term wide(Term x) { return x.cast(DType::kF64); }
Term clip(Term x, Term low, Term high) { return x.apply(Op::Clip, {low, high}); }
Term at_most_zero(Term x) { return x.apply(Op::Min, {x.scalar(0)}); }

// `a`, if `a relation b` holds.
Term require(Term a, Op relation, Term b, std::string_view operation, std::string_view rule) {
  if (constant_of(a) && constant_of(b)) {
    const auto left = scalar_of<float>(*constant_of(a));
    const auto right = scalar_of<float>(*constant_of(b));
    if (relation == Op::Less ? left < right : left <= right) return a;
    fail("expected {}, but got {} and {}", rule, left, right);
  }
  const std::string message = fmt::format("{} expects {}, but got {{}} and {{}}", operation, rule);
  return require_that(a, a.apply(relation, {b}), message, {a, b});
}

// To the nearest integer, with ties away from zero. Adding a whole half would carry the float just
// below a half up to one.
Term rounded(Term x, DType integer) {
  const double almost_half =
      x.dtype() == DType::kF32 ? std::nextafter(0.5F, 0.0F) : std::nextafter(0.5, 0.0);
  return (x + clip(x, x.scalar(-almost_half), x.scalar(almost_half))).cast(integer);
}

// An empty range makes each quotient by its span zero.
Term divisor(Term span) {
  return where(span.apply(Op::Equal, {span.scalar(0)}), span.scalar(kInfinity), span);
}

// As int64. It lies outside 0 to 255 if the range does not hold zero.
Term zero_code(Range range) {
  return rounded(wide(range.min) * -kSteps / wide(divisor(span_of(range))), DType::kI64);
}

Term quantize_min_first(Term x, Range range, Term factor) {
  const Term first = rounded(range.min * factor, DType::kI32);
  // Clipped while it is a float, as no integer holds infinity.
  const Term lowest = first.cast(DType::kF32);
  return rounded(clip(x * factor, lowest, lowest + kSteps), DType::kI32) - first;
}

// A column with an element for each row of `matrix`.
Term column_of_ones(Term matrix) {
  const auto ones = [&](const Shape& shape) -> Term {
    const Tensor one = Tensor::scalar(int8_t{1});
    return {matrix.builder, matrix.builder->constant(broadcast_to(one, shape).clone())};
  };
  if (const int64_t rows = matrix.known_size(0); rows != kDynamic) return ones({rows, 1});
  return ones({1, 1}).apply(Op::Expand, {concat({matrix.size_along(0), matrix.ints({1})}, 0)});
}

// An arithmetic shift, which ONNX has only for unsigned integers.
Term shifted_right(Term x, int bits) {
  const Term unit = x.scalar(std::ldexp(1, bits));
  return (x - x.apply(Op::Mod, {unit})) / unit;
}

}  // namespace

Quantized quantize(Term x, Range range, bool min_first, DType dtype) {
  const Term a = require(range.min, Op::LessOrEqual, range.max, "QuantizeV2", "min <= max");
  const Term b = range.max;
  const Term magnitude = a.scalar(1).apply(Op::Max, {a.apply(Op::Abs), b.apply(Op::Abs)});
  const Term min = at_most_zero(a);
  range = {min, a.scalar(0).apply(Op::Max, {b, min + (magnitude / a.scalar(100))})};
  const Term span =
      require(span_of(range), Op::Less, a.scalar(kInfinity), "QuantizeV2", "a finite range");
  const Term factor = a.scalar(kSteps) / span;
  const bool is_signed = dtype == DType::kI8;
  if (min_first) {
    const Term codes = quantize_min_first(x, range, factor);
    return {(is_signed ? codes + -kSignedOffset : codes).cast(dtype), range};
  }
  const Term steps = (clip(x, range.min, range.max) - range.min) * factor;
  const Term codes =
      is_signed ? rounded(steps + -kSignedOffset, DType::kI32) : (steps + 0.5).cast(DType::kI32);
  return {codes.cast(dtype), range};
}

// A zero code need not fit a byte, so the product is taken around 0 and 128, as the int8 kernels
// like it, and the sums of the rows and of the columns move it to the true ones.
Quantized matmul(const Quantized& a, const Quantized& b) {
  const auto checked_zero_code = [](Range range) {
    range.min = require(range.min, Op::Less, range.max, "QuantizedMatMul", "min < max");
    return zero_code(range).cast(DType::kI32);
  };
  const Term zero_a = checked_zero_code(a.range);
  const Term zero_b = checked_zero_code(b.range);
  const Term product =
      a.codes.apply(Op::MatMulInteger, {b.codes, a.codes.scalar(0), b.codes.scalar(kSignedOffset)});
  const Term row_sums = a.codes.apply(Op::MatMulInteger, {column_of_ones(b.codes)});
  const Term column_sums =
      b.codes.cast(DType::kI32).apply(Op::ReduceSum, {b.codes.ints({0})}, {{"keepdims", 0}}) -
      (b.codes.size_along(0).cast(DType::kI32) * zero_b);
  const Term codes =
      product + (row_sums * (zero_b.scalar(kSignedOffset) - zero_b)) - (column_sums * zero_a);
  const Term steps = a.range.min.scalar(kSteps);
  const Term unit = (span_of(a.range) / steps) * (span_of(b.range) / steps);
  return {codes, {unit * -0x1p31, unit * 0x1p31}};
}

Range requantization_range(const Quantized& x) {
  const Term min = wide(x.range.min);
  const Term span = wide(span_of(x.range));
  const auto real = [&](Op extreme) {
    const Term steps = wide(x.codes.apply(extreme, {}, {{"keepdims", 0}})) + 0x1p31;
    return (min + (steps * span / span.scalar(0x1p32 - 1))).cast(DType::kF32);
  };
  const Term lowest = at_most_zero(real(Op::ReduceMin));
  return {lowest, real(Op::ReduceMax)};
}

// In fixed point, with 16 bits of fraction.
Quantized requantize(const Quantized& x, Range range) {
  constexpr double kOne = 65536;
  const Term zero = range.min.scalar(0);
  range.min = require(range.min, Op::LessOrEqual, zero, "Requantize", "min <= 0");
  range.min = require(range.min, Op::LessOrEqual, range.max, "Requantize", "min <= max");
  const Term span = divisor(span_of(range));
  const Term factor = (wide(span_of(x.range)) * (kSteps * kOne) / wide(span)).cast(DType::kI64);
  const Term lowest = (wide(range.min) * (kSteps * kOne) / wide(span)).cast(DType::kI64);
  const Term middle = (x.range.min + x.range.max) * 0.5;
  const Term centre = (middle * (span.scalar(kSteps) / span) * kOne).cast(DType::kI64);
  const Term offset = centre - lowest + (kOne / 2);
  const Term fixed = shifted_right(x.codes.cast(DType::kI64) * factor, 32) + offset;
  // Division differs from a shift only below zero, where the clip follows.
  const Term codes = clip(fixed / fixed.scalar(kOne), fixed.scalar(0), fixed.scalar(kSteps));
  return {codes.cast(DType::kU8), range};
}

Term dequantize(const Quantized& x, bool min_first) {
  const Term min = x.range.min;
  const Term step = span_of(x.range) / min.scalar(kSteps);
  Term base = min;
  if (min_first) {
    const Term on_a_step = rounded(min / step, DType::kI64).cast(DType::kF32) * step;
    base = where(min.apply(Op::Equal, {x.range.max}), min, on_a_step);
  }
  const Term codes = x.codes.cast(DType::kF32);
  return base + ((x.codes.dtype() == DType::kI8 ? codes + kSignedOffset : codes) * step);
}

Quantized relu(const Quantized& x) {
  const Term zero = zero_code(x.range);
  const Term lowest = clip(zero, zero.scalar(0), zero.scalar(kSteps)).cast(DType::kU8);
  return {x.codes.apply(Op::Clip, {lowest}), x.range};
}

}  // namespace narrowcast::ops::min_max
