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

  // y, of y + 0 * sum(x).
  ValueId without_nan_of(ValueId value, ValueId x,
                         FunctionRef<bool(const ir::Ints&)> are_right) const {
    const ValueId sum = without(operand(value, Op::Add, 1), Op::Mul, 0);
    return along(sum, Op::ReduceSum, are_right) == x ? operand(value, Op::Add) : kAbsent;
  }

  // The whole numbers that are turned into uint8 `codes` as they are.
  ValueId before_codes(ValueId codes) const {
    const Node* quantize = rw_.producer(codes, Op::Quantize);
    return constant_map(rw_.module(), quantize) == Quantization{} ? quantize->inputs[0] : kAbsent;
  }

 private:
  const Rewriter& rw_;
};

// True if `scale` is (max(|x|) + 0 * sum(x)) / the largest code + Codec::kLeastScale along the last
// axis.
bool is_row_scale(const Rewriter& rw, ValueId scale, ValueId x, const Codec& codec) {
  const Formula f(rw);
  const auto by_row = [&](const ir::Ints& axes) {
    return axes.size() == 1 && is_last_axis(rw.module(), x, axes[0]);
  };
  const ValueId step = f.without(scale, Op::Add, Codec::kLeastScale);
  const ValueId peak = f.without_nan_of(f.without(step, Op::Mul, 1 / codec.largest()), x, by_row);
  return f.operand(f.along(peak, Op::ReduceMax, by_row), Op::Abs) == x;
}

// True if `scale` is (high - low + 0 * sum(x)) / 255 + Codec::kLeastScale, and `zero_point` is
// round(-low / scale), where low and high are the extremes of x and zero.
bool is_image_map(const Rewriter& rw, ValueId scale, ValueId zero_point, ValueId x,
                  FunctionRef<bool(const ir::Ints&)> by_image) {
  const Formula f(rw);
  const ValueId step = f.without(scale, Op::Add, Codec::kLeastScale);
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

// Readers that share a `scale` in the file share their codes.
ValueId rounded_to(Rewriter& rw, const Encoding& encoding, ValueId x, ValueId scale) {
  const ValueIds parts = rw.once({static_cast<int64_t>(Op::Quantize), scale}, [&] {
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
  const Node* quantize = dequantize ? rw.producer(dequantize->inputs[0], Op::Quantize) : nullptr;
  const Node* quotient = quantize ? rw.producer(quantize->inputs[0], Op::Div) : nullptr;
  constexpr Encoding kRows = per_row(DType::kU8, 8);
  const Codec codec(kRows);
  const Quantization units{1, codec.zero_point()};
  if (!quotient || quotient->inputs[1] != scale || constant_map(rw.module(), quantize) != units ||
      constant_map(rw.module(), dequantize) != units ||
      !is_row_scale(rw, scale, quotient->inputs[0], codec)) {
    return kAbsent;
  }
  rw.set_origin(product->origin);
  return rw.add(product->op,
                {rounded_to(rw, kRows, quotient->inputs[0], scale), product->inputs[1]},
                product->attributes);
}

ValueId lift_scaled_images(Rewriter& rw, const Node& dequantize) {
  const Module& module = rw.module();
  const Formula f(rw);
  const ValueId whole = f.before_codes(dequantize.inputs[0]);
  const ValueId quotient = f.operand(f.operand(whole, Op::Add), Op::Round);
  const ValueId x = f.operand(quotient, Op::Mul);
  if (x == kAbsent || dequantize.attributes.integer("axis", 1) != 0 ||
      dequantize.attributes.integer("block_size", 0) != 0 ||
      rw.infer(dequantize)[0].dtype != DType::kF32) {
    return kAbsent;
  }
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
  return rounded_to(rw, kUint8Images, x, scale);
}

}  // namespace narrowcast::passes
