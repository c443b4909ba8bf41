#include "targets/onnx/dynamic_spelling.h"

#include "formats/codec.h"
#include "ops/shaping.h"

namespace narrowcast::targets {
namespace {

using ops::Term;

Term unrounded(Rewriter& rw, const Node& dequantize) {
  return {&rw, rw.producer(dequantize.inputs[0])->inputs[0]};
}

// Engines differ on the maximum of a NaN, but none loses one in a sum.
Term with_nan_of(Term x, Term axes, Term reduced) {
  const Term sum = x.apply(Op::ReduceSum, {axes});
  return reduced + (sum - sum);  // NOLINT(*-redundant-expression): it is zero or NaN.
}

Term row_scales(Term x, const Encoding& encoding) {
  const Codec codec(encoding);
  const Term last_axis = x.ints({-1});
  const Term size =
      encoding.is_scaled_by_norm()
          ? (x * x).apply(Op::ReduceSum, {last_axis}).apply(Op::Sqrt)
          : with_nan_of(x, last_axis, x.apply(Op::Abs).apply(Op::ReduceMax, {last_axis}));
  return (size * double{codec.step_per_size()}) + double{codec.least_scale()};
}

// QuantizeLinear could take the scales along an axis, but OpenVINO misreads that where the axis's
// size is open. So it only rounds what has been scaled already.
Term as_codes(Term units, Term zero_point) {
  return units.apply(Op::QuantizeLinear, {units.scalar(1), zero_point});
}

// Constant sizes, where they will do, leave later nodes' shapes known.
Term shaped_like(Term values, Term x) {
  const std::optional<Shape> shape = x.shape();
  if (shape && !shape->contains(0) && std::ranges::count(*shape, kDynamic) <= 1)
    return values.reshaped(x.ints({shape->begin(), shape->end()}));
  return values.apply(Op::Reshape, {x.apply(Op::Shape)}, {{"allowzero", 1}});
}

}  // namespace

// DequantizeLinear takes scales along one axis, so all axes but the last become one. Bytes are
// unsigned, or ONNX Runtime would make them so, and give all rows one zero point, which it refuses.
ValueId spell_rows(Rewriter& rw, const Node& dequantize) {
  const Encoding encoding = ops::encoding_of(dequantize);
  const Term x = unrounded(rw, dequantize);
  return rw.once({static_cast<int64_t>(Op::Dequantize), dequantize.inputs[0]}, [&] {
    const Term rows = x.apply(Op::Flatten, {}, {{"axis", -1}});
    const Term scales = row_scales(rows, encoding);
    const Term zero{&rw, rw.scalar(Codec(encoding).zero_point(), encoding.dtype)};
    const Term codes = as_codes(rows * scales.apply(Op::Reciprocal), zero);
    const Term vector = scales.squeezed({1});
    const Term zeros = is_byte(encoding.dtype) ? ops::filled_like(vector, zero) : Term{};
    const Term values = codes.apply(Op::DequantizeLinear, {vector, zeros}, {{"axis", 0}});
    return ValueIds{shaped_like(values, x).id};
  })[0];
}

ops::Codes spell_row_codes(Rewriter& rw, const Node& dequantize) {
  const Term x = unrounded(rw, dequantize);
  const ValueIds parts = rw.once({static_cast<int64_t>(Op::Quantize), dequantize.inputs[0]}, [&] {
    const Term scales = row_scales(x, kUint8Rows);
    const Term zero{&rw, rw.scalar(Codec(kUint8Rows).zero_point(), DType::kU8)};
    return ValueIds{as_codes(x * scales.apply(Op::Reciprocal), zero).id, scales.id, zero.id};
  });
  return {parts[0], parts[1], parts[2]};
}

// DynamicQuantizeLinear's formula, over all axes but the first.
ValueId spell_images(Rewriter& rw, const Node& dequantize, int64_t rank) {
  const Codec codec(kUint8Images);
  const Term x = unrounded(rw, dequantize);
  const Dims others = Dims::range(1, rank);
  const ValueIds parts = rw.once({static_cast<int64_t>(Op::Quantize), dequantize.inputs[0]}, [&] {
    const Term axes = x.ints({others.begin(), others.end()});
    const Term zero = x.scalar(0);
    const Term low = x.apply(Op::ReduceMin, {axes}).apply(Op::Min, {zero});
    const Term high = x.apply(Op::ReduceMax, {axes}).apply(Op::Max, {zero});
    const Term span = with_nan_of(x, axes, high - low);
    const Term scale = (span / x.scalar(codec.steps())) + double{codec.least_scale()};
    const Term zero_point = (low.apply(Op::Neg) / scale).apply(Op::Round);
    const Term no_offset{&rw, rw.scalar(0, DType::kU8)};
    const Term whole = (x * scale.apply(Op::Reciprocal)).apply(Op::Round) + zero_point;
    return ValueIds{as_codes(whole, no_offset).id, scale.apply(Op::Squeeze, {axes}).id,
                    as_codes(zero_point.apply(Op::Squeeze, {axes}), no_offset).id};
  });
  return rw.add(Op::DequantizeLinear, parts, {{"axis", 0}});
}

}  // namespace narrowcast::targets
