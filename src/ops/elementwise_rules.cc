#include "base/errors.h"
#include "ops/checks.h"
#include "ops/quantize.h"
#include "ops/registry.h"
#include "tensor/views.h"

namespace narrowcast::ops {
namespace {

using ir::Type;

Type broadcast_all(const Query& q, DType dtype) {
  Shape result;
  for (size_t i = 0; i < q.count(); ++i) {
    const Shape* shape = q.shape(i);
    if (!shape) return {dtype};
    result = broadcast_shapes(result, *shape);
  }
  return {dtype, result};
}

Type arithmetic(const Query& q, size_t) { return broadcast_all(q, q.dtype(0)); }
Type predicate(const Query& q, size_t) { return broadcast_all(q, DType::kBool); }
Type shift(const Query& q, size_t) {
  choice(q.attributes(), "direction", {"LEFT", "RIGHT"});
  return broadcast_all(q, q.dtype(0));
}

Type bit_cast(const Query& q, size_t) {
  const DType from = q.dtype(0);
  const DType to = q.attributes().dtype("to", from);
  if (size_of(to) != size_of(from) || packed_bits(to) != packed_bits(from)) {
    fail("{} and {} differ in width", name_of(from), name_of(to));
  }
  return shaped_like_first(q, to);
}

Type where(const Query& q, size_t) { return broadcast_all(q, q.dtype(1)); }

// Only narrowcast's own rewrites cast a container, which converts each tensor in it.
Type cast(const Query& q, size_t) {
  const std::string_view round = q.attributes().text("round_mode", "up");
  if (round != "up" && round != "down" && round != "nearest") {
    fail("round_mode {} is not up, down or nearest", in_quotes(round));
  }
  const DType to = ir::dtype_numbered(q.attributes().integer("to", 0));
  return shaped_like_first(q, with_element(q.dtype(0), to));
}

Type quantize(const Query& q, size_t) {
  const DType dtype = q.attributes().dtype("output_dtype", q.has(2) ? q.dtype(2) : DType::kU8);
  if (q.has(2) && dtype != q.dtype(2)) {
    fail("output_dtype is {}, but the zero point is {}", name_of(dtype), name_of(q.dtype(2)));
  }
  if (is_float(dtype) || dtype == DType::kBool || dtype == DType::kF8E8 || size_of(dtype) > 4) {
    fail("cannot quantise to {}", name_of(dtype));
  }
  const DType precision = q.attributes().dtype("precision", DType::kF32);
  if (!is_float(precision)) fail("precision is {}; expected a float type", name_of(precision));
  return shaped_like_first(q, dtype);
}

Type dequantize(const Query& q, size_t) {
  const DType dtype = q.attributes().dtype("output_dtype", q.dtype(1));
  if (!is_float(dtype)) fail("the result would be {}; set output_dtype to a float", name_of(dtype));
  return shaped_like_first(q, dtype);
}

Type dynamic_quantize(const Query& q, size_t output) {
  if (output == 0) return shaped_like_first(q, DType::kU8);
  return {output == 1 ? q.dtype(0) : DType::kU8, Shape{}};
}

constexpr Definition kElementwiseRules[] = {
    core(Op::Abs, arithmetic),
    core(Op::Acos, arithmetic),
    core(Op::Acosh, arithmetic),
    core(Op::Asin, arithmetic),
    core(Op::Asinh, arithmetic),
    core(Op::Atan, arithmetic),
    core(Op::Atanh, arithmetic),
    core(Op::Ceil, arithmetic),
    core(Op::Cos, arithmetic),
    core(Op::Cosh, arithmetic),
    core(Op::Erf, arithmetic),
    core(Op::Exp, arithmetic),
    core(Op::Floor, arithmetic),
    core(Op::Log, arithmetic),
    core(Op::Neg, arithmetic),
    core(Op::Not, arithmetic),
    core(Op::Reciprocal, arithmetic),
    core(Op::Round, arithmetic),
    core(Op::Sigmoid, arithmetic),
    core(Op::Sign, arithmetic),
    core(Op::Sin, arithmetic),
    core(Op::Sinh, arithmetic),
    core(Op::Sqrt, arithmetic),
    core(Op::Tan, arithmetic),
    core(Op::Tanh, arithmetic),
    core(Op::Add, arithmetic),
    core(Op::And, arithmetic),
    core(Op::BitwiseAnd, arithmetic),
    core(Op::BitwiseOr, arithmetic),
    core(Op::BitwiseXor, arithmetic),
    core(Op::Div, arithmetic),
    core(Op::Maximum, arithmetic),
    core(Op::Minimum, arithmetic),
    core(Op::Mod, arithmetic),
    core(Op::Mul, arithmetic),
    core(Op::Or, arithmetic),
    core(Op::Pow, arithmetic),
    core(Op::Sub, arithmetic),
    core(Op::Xor, arithmetic),
    core(Op::BitShift, shift),
    core(Op::BitCast, bit_cast),
    core(Op::Equal, predicate),
    core(Op::Greater, predicate),
    core(Op::GreaterOrEqual, predicate),
    core(Op::IsNaN, predicate),
    core(Op::Less, predicate),
    core(Op::LessOrEqual, predicate),
    core(Op::Where, where, Role::kMovement),
    core(Op::Cast, cast),
    core(Op::Quantize, quantize_rule),
    core(Op::Dequantize, dequantize_rule),
    core(Op::Rotate, [](const Query& q, size_t) { return shaped_like_first(q, q.dtype(0)); }),
    core(Op::QuantizeLinear, quantize),
    core(Op::DequantizeLinear, dequantize),
    core(Op::DynamicQuantizeLinear, dynamic_quantize),
};

}  // namespace

std::span<const Definition> elementwise_rules() { return kElementwiseRules; }

}  // namespace narrowcast::ops
