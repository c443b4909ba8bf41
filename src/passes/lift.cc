#include "formats/codec.h"
#include "ops/quantize.h"
#include "passes/lift_rotation.h"
#include "passes/lift_scales.h"
#include "passes/lift_weights.h"
#include "passes/matching.h"
#include "passes/passes.h"
#include "tensor/reader.h"
#include "tensor/views.h"

namespace narrowcast::passes {
namespace {

// The encoding of activations that have one scale.
Encoding tensor_encoding(const Rewriter& rw, DType dtype, const ops::Codes& operands) {
  if (const Node* source = rw.producer(operands.scale, Op::Quantize)) {
    if (ops::encoding_of(*source).dtype == dtype) return ops::encoding_of(*source);
  }
  Encoding encoding{dtype, stored_bits(dtype), Granularity::kTensor};
  const Tensor* zero_point = rw.module().constant(operands.zero_point);
  const bool is_zero =
      zero_point ? scalar_of<double>(*zero_point) == 0 : operands.zero_point == kAbsent;
  encoding.symmetric = is_zero && Codec(encoding).zero_point() == 0;
  return encoding;
}

// A QuantizeLinear's or DequantizeLinear's operands as the internal operators take them.
struct Linear {
  ops::Codes operands;
  Encoding encoding;
  int64_t axis = 0;
};

// Absent where the shapes do not show that scales and zero points fit. A run then checks them.
std::optional<Linear> read_linear(Rewriter& rw, const Node& node, DType dtype) {
  const Module& module = rw.module();
  Linear linear{ops::codes_of(node), {dtype, stored_bits(dtype), Granularity::kChannel, 0, false}};
  const std::array parameters{&linear.operands.scale, &linear.operands.zero_point};
  const std::optional<Shape> data = module.shape(node.inputs[0]);
  const int64_t block = node.attributes.integer("block_size", 0);
  Shape given;
  Shape wanted;
  if (is_single(module, *parameters[0]) && is_single(module, *parameters[1])) {
    linear.encoding = tensor_encoding(rw, dtype, linear.operands);
    // It takes the scale that it is given, even one that was found dynamically.
    if (node.op == Op::QuantizeLinear) linear.encoding.dynamic = false;
  } else {
    const int64_t axis = node.attributes.integer("axis", 1);
    if (!data || axis < -data->size() || axis >= data->size()) return std::nullopt;
    linear.axis = resolve_axis(axis, data->size());
    const int64_t length = (*data)[linear.axis];
    if (length <= 0 || block < 0 || block > INT32_MAX) return std::nullopt;
    given = block > 0 ? *data : Shape{length};
    wanted = given + Shape::filled(data->size() - linear.axis - 1, 1);
    if (block > 0) {
      given[linear.axis] = (length + block - 1) / block;
      wanted = given;
      linear.encoding.per = Granularity::kBlock;
      linear.encoding.block = static_cast<int>(block);
    }
  }
  for (ValueId* parameter : parameters) {
    if (*parameter == kAbsent) continue;
    const bool is_one = is_single(module, *parameter);
    if (!is_one && module.shape(*parameter) != given) return std::nullopt;
    const Shape shape = is_one ? Shape{} : wanted;
    if (const Tensor constant = small_constant(rw, *parameter)) {
      if (module.constant(*parameter) && constant.shape() == shape) continue;
      *parameter = rw.constant(reshaped(constant, shape));
    } else if (module.shape(*parameter) != shape) {
      *parameter = rw.add(Op::Reshape, {*parameter, rw.ints({shape.begin(), shape.end()})});
    }
  }
  return linear;
}

// The node keeps its other attributes, such as "saturate".
void lift_quantize(Rewriter& rw, Node& node) {
  const std::optional<Linear> linear = read_linear(rw, node, rw.infer(node)[0].dtype);
  if (!linear) return;
  node.op = Op::Quantize;
  node.inputs = {node.inputs[0], linear->operands.scale, linear->operands.zero_point};
  node.attributes.erase("axis");
  node.attributes.erase("output_dtype");
  if (linear->encoding.per == Granularity::kBlock) node.attributes.set("axis", linear->axis);
  ops::set_encoding(node.attributes, linear->encoding);
}

ValueId lift_dequantize(Rewriter& rw, const Node& node) {
  const Module& module = rw.module();
  if (const ValueId images = lift_scaled_images(rw, node); images != kAbsent) return images;
  if (const ValueId rows = lift_matrix_rows(rw, node); rows != kAbsent) return rows;
  const DType result = rw.infer(node)[0].dtype;
  // A narrower result would round the scale.
  if (size_of(result) < size_of(module.dtype(node.inputs[1]))) return kAbsent;
  std::optional<Linear> linear = read_linear(rw, node, module.dtype(node.inputs[0]));
  if (!linear) return kAbsent;
  ops::Codes& operands = linear->operands;
  const Tensor codes = stored_constant(rw, operands.codes);
  const Tensor* scales = module.constant(operands.scale);
  const Tensor* zero_points = module.constant(operands.zero_point);
  if (codes && scales && (zero_points || operands.zero_point == kAbsent)) {
    return add_quantized_weights(
        rw, classified(codes, scales->contiguous(result), zero_points ? *zero_points : Tensor{},
                       linear->encoding.block, linear->axis));
  }
  operands.scale = rw.cast(operands.scale, result);
  return ops::add_dequantize(rw, operands, linear->encoding, linear->axis);
}

// Cast(Cast(x * c, fp8), fp32) / c, where c is a power of two.
ValueId lift_small_floats(Rewriter& rw, const Node& mul) {
  const Module& module = rw.module();
  const auto after = split_scalar(rw, &mul);
  const Node* widening = after ? rw.producer(after->first, Op::Cast) : nullptr;
  const Node* narrowing = widening ? rw.producer(widening->inputs[0], Op::Cast) : nullptr;
  if (!after || !narrowing) return kAbsent;
  const DType dtype = module.dtype(narrowing->output());
  const auto before = split_scalar(rw, rw.producer(narrowing->inputs[0], Op::Mul));
  if (!before || !is_minifloat(dtype) || dtype == DType::kF8E8 ||
      !narrowing->attributes.flag("saturate", true) || module.dtype(before->first) != DType::kF32 ||
      module.dtype(after->first) != DType::kF32 || before->second * after->second != 1 ||
      after->second < 0) {
    return kAbsent;
  }
  const Encoding encoding{dtype, stored_bits(dtype), Granularity::kTensor};
  const ValueId scale = rw.scalar(after->second, DType::kF32);
  return ops::add_dequantize(rw, ops::add_quantize(rw, before->first, encoding, scale), encoding);
}

// Cast(MatMulInteger(a, b)) * (a's scale * b's scales), or the same with ConvInteger. With weights
// that are not symmetric it stays an integer product, as no float one would be as exact or as fast.
ValueId lift_integer_product(Rewriter& rw, const Node& mul) {
  const Module& module = rw.module();
  const Node* cast = rw.sole_producer(mul.inputs[0], Op::Cast);
  const Node* product = cast ? rw.sole_producer(cast->inputs[0]) : nullptr;
  const Node* scales = rw.producer(mul.inputs[1], Op::Mul);
  if (!product || !scales || module.dtype(cast->output()) != DType::kF32) return kAbsent;
  const bool is_conv = product->op == Op::ConvInteger;
  if (!is_conv && product->op != Op::MatMulInteger) return kAbsent;

  const size_t side = module.constant(scales->inputs[1]) ? 1 : 0;
  const ops::Codes x{product->inputs[0], scales->inputs[1 - side], product->input(2)};
  const auto is_scalar = [&](ValueId value) { return value == kAbsent || module.rank(value) == 0; };
  const Tensor codes = stored_constant(rw, product->inputs[1]);
  // One for all columns, or for a matrix one for each.
  const auto by_column = [&](ValueId value) {
    const Tensor* given = module.constant(value);
    if (given && given->rank() <= 1 && given->size() == 1) return reshaped(*given, {});
    return given && !is_conv && given->shape() == codes.shape().from(1) ? *given : Tensor{};
  };
  if (!codes || (!is_conv && codes.rank() != 2) || !is_scalar(x.scale) ||
      !is_scalar(x.zero_point)) {
    return kAbsent;
  }
  const Tensor factors = by_column(scales->inputs[side]);
  const Tensor zero_points = by_column(product->input(3));
  if (!factors || (!zero_points && product->input(3) != kAbsent)) return kAbsent;
  const QuantizedWeights weights = classified(codes, factors, zero_points);
  if (!weights.encoding.symmetric) return kAbsent;

  rw.set_origin(product->origin);
  const ValueId rows = ops::add_dequantize(rw, x, tensor_encoding(rw, module.dtype(x.codes), x));
  return rw.add(is_conv ? Op::Conv : Op::MatMul, {rows, add_quantized_weights(rw, weights)},
                product->attributes);
}

// The spellings of activations, by the operator that they end in.
constexpr std::pair<Op, ValueId (*)(Rewriter&, const Node&)> kSpellings[] = {
    {Op::Mul, lift_small_floats}, {Op::Mul, lift_integer_product},
    {Op::Mul, lift_scaled_rows},  {Op::Reshape, lift_flattened_rows},
    {Op::Reshape, lift_rotation},
};

bool lift_node(Rewriter& rw, Node& node) {
  if (node.op == Op::QuantizeLinear) lift_quantize(rw, node);
  if (node.op == Op::DynamicQuantizeLinear) {
    node.op = Op::Quantize;
    ops::set_encoding(node.attributes, kDynamicUint8);
  }
  ValueId lifted =
      node.op == Op::DequantizeLinear ? lift_dequantize(rw, node) : lift_weights(rw, node);
  for (const auto& [op, read] : kSpellings) {
    if (lifted == kAbsent && node.op == op) lifted = read(rw, node);
  }
  if (lifted != kAbsent) rw.define(node.output(), lifted);
  return lifted != kAbsent;
}

}  // namespace

void lift(Module& module) { Rewriter::apply(module, &lift_node); }

}  // namespace narrowcast::passes
