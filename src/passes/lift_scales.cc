#include "passes/lift_scales.h"

#include "formats/codec.h"
#include "ops/quantize.h"
#include "passes/matching.h"
#include "tensor/reader.h"

namespace narrowcast::passes {
namespace {

// Follows a formula backwards. Each step gives kAbsent where it does not match, and takes that too.
class Formula {
 public:
  explicit Formula(const Rewriter& rw) : rw_(rw) {}

  ValueId operand(ValueId value, Op op, size_t index = 0) const {
    const Node* node = rw_.producer(value, op);
    return node ? node->input(index) : kAbsent;
  }

  // The first operand of an `op` whose only other is this constant.
  ValueId without(ValueId value, Op op, double constant) const {
    const Node* node = rw_.producer(value, op);
    const bool matches =
        node && node->inputs.size() == 2 &&
        scalar_beside(rw_, node->inputs[1], node->inputs[0]) == static_cast<float>(constant);
    return matches ? node->inputs[0] : kAbsent;
  }

  // What an `op` takes, if `are_right` accepts its axes and a reduction keeps them.
  ValueId along(ValueId value, Op op, FunctionRef<bool(const ir::Ints&)> are_right) const {
    const Node* node = rw_.producer(value, op);
    const Tensor* axes = node ? rw_.module().constant(node->input(1)) : nullptr;
    return axes && node->attributes.flag("keepdims", true) && are_right(axes->to_vector<int64_t>())
               ? node->inputs[0]
               : kAbsent;
  }

  // y, of y + (sum(x) - sum(x)), which is y unless x holds a NaN.
  ValueId without_nan_of(ValueId value, ValueId x,
                         FunctionRef<bool(const ir::Ints&)> are_right) const {
    const ValueId zero = operand(value, Op::Add, 1);
    const ValueId sum = operand(zero, Op::Sub);
    if (sum != operand(zero, Op::Sub, 1)) return kAbsent;
    return along(sum, Op::ReduceSum, are_right) == x ? operand(value, Op::Add) : kAbsent;
  }

  // An absent operand counts as zeros.
  bool is_filled_with(ValueId value, double filler) const {
    if (value == kAbsent) return filler == 0;
    const ValueId expanded = operand(value, Op::Expand);
    const Tensor* constant = rw_.module().constant(expanded == kAbsent ? value : expanded);
    return constant &&
           std::ranges::count(constant->to_vector<double>(), filler) == constant->size();
  }

  // What is rounded to `codes` with a scale of one, and this type and zero point.
  ValueId before_codes(ValueId codes, DType dtype = DType::kU8, int32_t zero_point = 0) const {
    const Node* quantize = rw_.producer(codes, Op::Quantize);
    const bool matches = quantize && ops::encoding_of(*quantize).dtype == dtype &&
                         !quantize->attributes.has("precision") &&
                         rw_.module().dtype(quantize->inputs[0]) == DType::kF32 &&
                         scalar_beside(rw_, quantize->input(1), codes) == 1 &&
                         scalar_beside(rw_, quantize->input(2), codes) == zero_point;
    return matches ? quantize->inputs[0] : kAbsent;
  }

 private:
  const Rewriter& rw_;
};

// x, of `units` that are x * (1 / `scale`), where along the last axis the scale is what the codec
// makes of max(|x|) with any NaN, or of sqrt(sum(x * x)).
ValueId rows_behind(const Rewriter& rw, ValueId units, ValueId scale, const Encoding& encoding) {
  const Formula f(rw);
  const Codec codec(encoding);
  const ValueId x = f.operand(units, Op::Mul);
  if (x == kAbsent || f.operand(f.operand(units, Op::Mul, 1), Op::Reciprocal) != scale)
    return kAbsent;
  const auto by_row = [&](const ir::Ints& axes) {
    return axes.size() == 1 && is_last_axis(rw.module(), x, axes[0]);
  };
  const ValueId size =
      f.without(f.without(scale, Op::Add, codec.least_scale()), Op::Mul, codec.step_per_size());
  if (encoding.is_scaled_by_norm()) {
    const ValueId squares = f.along(f.operand(size, Op::Sqrt), Op::ReduceSum, by_row);
    return f.operand(squares, Op::Mul) == x && f.operand(squares, Op::Mul, 1) == x ? x : kAbsent;
  }
  const ValueId peak = f.without_nan_of(size, x, by_row);
  return f.operand(f.along(peak, Op::ReduceMax, by_row), Op::Abs) == x ? x : kAbsent;
}

// Whether a Reshape's result must have the shape of `x`, which has as many elements.
bool restores_shape(Rewriter& rw, const Node& reshape, ValueId x) {
  if (const Node* sizes = rw.producer(reshape.inputs[1], Op::Shape)) {
    return sizes->inputs[0] == x && reshape.attributes.flag("allowzero") &&
           !sizes->attributes.has("start") && !sizes->attributes.has("end");
  }
  const std::optional<Shape> shape = rw.infer(reshape)[0].shape;
  return shape && shape == rw.module().shape(x) && std::ranges::count(*shape, kDynamic) <= 1;
}

// True if `scale` is (high - low, with any NaN) / 255 + the least scale, and `zero_point` is
// round(-low / scale), where low and high are the extremes of x and zero.
bool is_image_map(const Rewriter& rw, ValueId scale, ValueId zero_point, ValueId x,
                  FunctionRef<bool(const ir::Ints&)> by_image) {
  const Formula f(rw);
  const ValueId step = f.without(scale, Op::Add, Codec(kUint8Images).least_scale());
  const ValueId span =
      f.without_nan_of(f.without(step, Op::Div, Codec(kUint8Images).steps()), x, by_image);
  // A back end has expanded Min and Max before it lifts.
  const auto is_extreme = [&](ValueId value, Op bound, Op expanded, Op reduction) {
    const ValueId reduced = f.without(value, rw.producer(value, bound) ? bound : expanded, 0);
    return f.along(reduced, reduction, by_image) == x;
  };
  const ValueId low = f.operand(span, Op::Sub, 1);
  const ValueId quotient = f.operand(zero_point, Op::Round);
  return is_extreme(low, Op::Min, Op::Minimum, Op::ReduceMin) &&
         is_extreme(f.operand(span, Op::Sub), Op::Max, Op::Maximum, Op::ReduceMax) &&
         f.operand(f.operand(quotient, Op::Div), Op::Neg) == low &&
         f.operand(quotient, Op::Div, 1) == scale;
}

bool has_scales_along_first_axis(Rewriter& rw, const Node& dequantize) {
  return dequantize.attributes.integer("axis", 1) == 0 &&
         dequantize.attributes.integer("block_size", 0) == 0 &&
         rw.infer(dequantize)[0].dtype == DType::kF32;
}

// Readers of `x` share its codes.
ValueId rounded_to(Rewriter& rw, const Encoding& encoding, ValueId x) {
  ir::Ints key = ops::fields_of(encoding);
  key.insert(key.begin(), {static_cast<int64_t>(Op::Quantize), x});
  const ValueIds parts = rw.once(key, [&] {
    const ops::Codes made = ops::add_quantize(rw, x, encoding);
    return ValueIds{made.codes, made.scale, made.zero_point};
  });
  return ops::add_dequantize(rw, {parts[0], parts[1], parts[2]}, encoding);
}

}  // namespace

ValueId lift_scaled_rows(Rewriter& rw, const Node& mul) {
  const ValueId scale = mul.inputs[1];
  const Node* product = rw.producer(mul.inputs[0]);
  if (!product || (product->op != Op::MatMul && product->op != Op::Gemm) ||
      product->inputs.size() != 2 || product->attributes.flag("transA") ||
      rw.module().rank(product->inputs[1]) != 2) {
    return kAbsent;
  }
  const Node* dequantize = rw.producer(product->inputs[0], Op::Dequantize);
  const int32_t zero_point = Codec(kUint8Rows).zero_point();
  if (constant_map(rw.module(), dequantize) != Quantization{1, zero_point}) return kAbsent;
  const ValueId units = Formula(rw).before_codes(dequantize->inputs[0], DType::kU8, zero_point);
  const ValueId x = rows_behind(rw, units, scale, kUint8Rows);
  if (x == kAbsent) return kAbsent;
  rw.set_origin(product->origin);
  return rw.add(product->op, {rounded_to(rw, kUint8Rows, x), product->inputs[1]},
                product->attributes);
}

ValueId lift_matrix_rows(Rewriter& rw, const Node& dequantize) {
  const ValueId codes = dequantize.inputs[0];
  const DType dtype = rw.module().dtype(codes);
  if ((dtype != DType::kU8 && dtype != DType::kI16) || rw.module().rank(codes) != 2 ||
      !has_scales_along_first_axis(rw, dequantize)) {
    return kAbsent;
  }
  const Formula f(rw);
  const Encoding encoding = dtype == DType::kU8 ? kUint8Rows : kInt16Rows;
  const int32_t zero_point = Codec(encoding).zero_point();
  if (!f.is_filled_with(dequantize.input(2), zero_point)) return kAbsent;
  const auto is_second = [](const ir::Ints& axes) { return axes == ir::Ints{1}; };
  const ValueId scale = f.along(dequantize.inputs[1], Op::Squeeze, is_second);
  const ValueId x = rows_behind(rw, f.before_codes(codes, dtype, zero_point), scale, encoding);
  return x == kAbsent ? kAbsent : rounded_to(rw, encoding, x);
}

ValueId lift_flattened_rows(Rewriter& rw, const Node& reshape) {
  const Node* dequantize = rw.producer(reshape.inputs[0], Op::Dequantize);
  if (!dequantize || ops::encoding_of(*dequantize).per != Granularity::kRow) return kAbsent;
  const Node* flatten =
      rw.producer(Formula(rw).operand(dequantize->inputs[0], Op::Quantize), Op::Flatten);
  const bool matches =
      flatten &&
      is_last_axis(rw.module(), flatten->inputs[0], flatten->attributes.integer("axis", 1)) &&
      restores_shape(rw, reshape, flatten->inputs[0]);
  return matches ? rounded_to(rw, ops::encoding_of(*dequantize), flatten->inputs[0]) : kAbsent;
}

ValueId lift_scaled_images(Rewriter& rw, const Node& dequantize) {
  const Module& module = rw.module();
  const Formula f(rw);
  const ValueId whole = f.before_codes(dequantize.inputs[0]);
  const ValueId quotient = f.operand(f.operand(whole, Op::Add), Op::Round);
  const ValueId x = f.operand(quotient, Op::Mul);
  if (x == kAbsent || !has_scales_along_first_axis(rw, dequantize)) return kAbsent;
  // If the rank is unknown, these are still all the other axes: the scales must come to a vector.
  std::optional<int64_t> rank = module.rank(x);
  const auto by_image = [&](const ir::Ints& axes) {
    rank = rank.value_or(std::ssize(axes) + 1);
    return !axes.empty() && std::ranges::equal(axes, Dims::range(1, *rank));
  };
  const ValueId scale = f.operand(f.operand(quotient, Op::Mul, 1), Op::Reciprocal);
  const ValueId zero_point = f.operand(whole, Op::Add, 1);
  if (!is_image_map(rw, scale, zero_point, x, by_image) ||
      f.along(dequantize.inputs[1], Op::Squeeze, by_image) != scale ||
      f.along(f.before_codes(dequantize.input(2)), Op::Squeeze, by_image) != zero_point) {
    return kAbsent;
  }
  return rounded_to(rw, kUint8Images, x);
}

}  // namespace narrowcast::passes
