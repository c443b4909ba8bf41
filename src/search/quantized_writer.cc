#include "search/quantized_writer.h"

#include <bit>
#include <cmath>

#include "tensor/views.h"

namespace narrowcast::search {
namespace {

Tensor zero_points(DType dtype, int64_t count) {
  const double zero = dtype == DType::kU8 ? codes_for(Storage::kUint8).zero_point : 0;
  return broadcast_to(Tensor::scalar(zero), {count}).contiguous(dtype);
}

// A vector, shaped to broadcast along `axis` of a tensor of `rank`.
Tensor along_axis(const Tensor& vector, int64_t axis, int64_t rank) {
  return reshaped(vector, Shape{vector.size()} + Shape::filled(rank - axis - 1, 1));
}

int64_t key(Op op) { return static_cast<int64_t>(op); }

}  // namespace

std::vector<std::pair<size_t, int64_t>> weight_operands(const Module& module, const Node& node) {
  std::vector<std::pair<size_t, int64_t>> operands;
  const auto consider = [&](size_t index, int64_t axis) {
    const Tensor* weights = module.constant(node.input(index));
    if (weights && weights->dtype() == DType::kF32 && weights->rank() >= 2 && weights->size() > 0) {
      operands.emplace_back(index, resolve_axis(axis, weights->rank()));
    }
  };
  if (node.op == Op::MatMul) {
    consider(0, -2);
    consider(1, -1);
  } else if (node.op == Op::Gemm) {
    consider(1, node.attributes.flag("transB") ? 0 : 1);
  } else if (node.op == Op::Conv || node.op == Op::ConvTranspose) {
    consider(1, node.op == Op::Conv ? 0 : 1);
  } else if (node.op == Op::LSTM || node.op == Op::GRU || node.op == Op::RNN) {
    consider(1, 1);
    consider(2, 1);
  } else if (node.op == Op::Gather && node.attributes.integer("axis", 0) == 0) {
    consider(0, 0);
  }
  return operands;
}

bool QuantizedWriter::write(Node& node, const Form& form) {
  if (form.is_wide()) return false;
  if (node.op == Op::Gather && form.weights != Storage::kFp8) {
    write_table(node, form);
    return true;
  }
  if (form.activations == Activations::kWide || form.activations == Activations::kFp8) {
    const Node original = node;
    for (const auto& [index, axis] : weight_operands(rw_.module(), original)) {
      node.inputs[index] = widened(original, index, axis, form);
    }
    if (form.multiplies_narrow()) node.inputs[0] = through_fp8(node.inputs[0]);
    return false;
  }
  if (node.op == Op::Conv) {
    write_integer_conv(node, form);
    return false;
  }
  write_integer_matmul(node, form);
  return true;
}

std::pair<ValueId, Tensor> QuantizedWriter::stored(const Node& node, size_t index, int64_t axis,
                                                   const Form& form) {
  const ir::Value& weights = rw_.module().values[node.inputs[index]];
  const auto& [codes, scales] = fitter_.weights(node, index, axis, form);
  return {store_.constant(rw_, from_rows(codes, weights.constant, axis), weights.name),
          reshaped(scales, {scales.size()})};
}

// Not a DequantizeLinear: ONNX Runtime would fuse that into a kernel that rounds activations too.
ValueId QuantizedWriter::widened(const Node& node, size_t index, int64_t axis, const Form& form) {
  if (form.weights == Storage::kHalf) {
    return rw_.as(store_.half(rw_, node.inputs[index], DType::kF16), DType::kF32);
  }
  if (form.weights == Storage::kInt4) return widened_blocks(node, index, axis, form);
  const auto [codes, scales] = stored(node, index, axis, form);
  const int64_t rank = rw_.module().constant(codes)->rank();
  return rw_.add(Op::Mul,
                 {rw_.as(codes, DType::kF32), rw_.constant(along_axis(scales, axis, rank))});
}

ValueId QuantizedWriter::widened_blocks(const Node& node, size_t index, int64_t axis,
                                        const Form& form) {
  const ir::Value& weights = rw_.module().values[node.inputs[index]];
  const auto& [codes, scales] = fitter_.weights(node, index, axis, form);
  const ValueId blocks =
      store_.constant(rw_, reshaped(codes, {scales.size(), kInt4Block}), weights.name);
  const ValueId factors =
      store_.constant(rw_, reshaped(scales, {scales.size(), 1}), weights.name + "_scales");
  const ValueId values = rw_.add(Op::Mul, {rw_.as(blocks, DType::kF32), factors});
  const Shape& shape = weights.constant.shape();
  const Dims moved = axis_first(shape.size(), axis);
  const Shape channels_first = permuted(shape, moved);
  const ValueId shaped =
      rw_.add(Op::Reshape, {values, rw_.ints({channels_first.begin(), channels_first.end()})});
  if (axis == 0) return shaped;
  const Dims order = inverse_permutation(moved);
  return rw_.add(Op::Transpose, {shaped}, {{"perm", ir::Ints(order.begin(), order.end())}});
}

ValueId QuantizedWriter::smoothed_input(const Node& node, const Form& form) {
  const ValueId x = node.inputs[0];
  const std::span<const float> factors = fitter_.smoothing(node, form);
  if (factors.empty()) return x;
  return rw_.once({key(Op::Mul), x, node.op == Op::Conv ? 1 : 0}, [&] {
    std::vector<float> inverses(factors.size());
    std::ranges::transform(factors, inverses.begin(), [](float factor) { return 1 / factor; });
    const int64_t rank = node.op == Op::Conv ? rw_.module().constant(node.inputs[1])->rank() : 2;
    const Tensor vector = Tensor::of({std::ssize(inverses)}, inverses);
    return ValueIds{rw_.add(Op::Mul, {x, rw_.constant(along_axis(vector, 1, rank))})};
  })[0];
}

// Codes, scale and zero point.
ValueIds QuantizedWriter::quantized_per_call(ValueId value) {
  return rw_.once({key(Op::DynamicQuantizeLinear), value},
                  [&] { return rw_.add({.op = Op::DynamicQuantizeLinear, .inputs = {value}}, 3); });
}

ValueId QuantizedWriter::through_codes(ValueId value, Quantization map) {
  const ir::Ints identity{key(Op::QuantizeLinear), value, std::bit_cast<int32_t>(map.scale),
                          map.zero_point};
  return rw_.add(Op::DequantizeLinear, rw_.once(identity, [&] {
    const ValueId scale = rw_.scalar(map.scale, DType::kF32);
    const ValueId zero_point = rw_.scalar(map.zero_point, DType::kU8);
    return ValueIds{rw_.add(Op::QuantizeLinear, {value, scale, zero_point}), scale, zero_point};
  }));
}

// Casts, because ONNX Runtime's optimiser turns a quantised pair into nodes that have no fp8
// kernel.
ValueId QuantizedWriter::through_fp8(ValueId value) {
  return rw_.once({key(Op::Mul), value, ir::number_of(DType::kF8)}, [&] {
    // Headroom costs a float no precision. A power of two makes the scaling exact.
    constexpr double kHeadroom = 2;
    const double peak = 255.0 * fitter_.whole_range(value).scale;
    const double scale = std::exp2(std::ceil(std::log2(kHeadroom * peak / 448)));
    const ValueId scaled = rw_.add(Op::Mul, {value, rw_.scalar(1 / scale, DType::kF32)});
    const ValueId rounded = rw_.cast(rw_.cast(scaled, DType::kF8), DType::kF32);
    return ValueIds{rw_.add(Op::Mul, {rounded, rw_.scalar(scale, DType::kF32)})};
  })[0];
}

ValueId QuantizedWriter::dequantized(ValueId codes, const Tensor& scales, int64_t axis) {
  const ValueId zeros = rw_.constant(zero_points(rw_.module().dtype(codes), scales.size()));
  return rw_.add(Op::DequantizeLinear, {codes, rw_.constant(scales), zeros}, {{"axis", axis}});
}

void QuantizedWriter::write_table(const Node& node, const Form& form) {
  const ValueId indices = node.inputs[1];
  const auto rows_of = [&](ValueId table) {
    return rw_.cast(
        rw_.add({.op = Op::Gather, .inputs = {table, indices}, .name = node.name}, 1)[0],
        DType::kF32);
  };
  if (form.weights == Storage::kHalf) {
    rw_.define(node.output(), rows_of(store_.half(rw_, node.inputs[0], DType::kF16)));
    return;
  }
  const auto [codes, scales] = stored(node, 0, 0, form);
  const int64_t rank = rw_.module().constant(codes)->rank();
  const ValueId factors = rw_.add(Op::Gather, {rw_.constant(along_axis(scales, 0, rank)), indices});
  rw_.define(node.output(), rw_.add(Op::Mul, {rows_of(codes), factors}));
}

void QuantizedWriter::write_integer_matmul(const Node& node, const Form& form) {
  const auto& [rows, row_scales] =
      fitter_.weights(node, 1, node.attributes.flag("transB") ? 0 : 1, form);
  const ValueId codes =
      store_.constant(rw_, permuted(rows, {1, 0}), rw_.module().values[node.inputs[1]].name);
  const Tensor scales = reshaped(row_scales, {row_scales.size()});
  const ValueIds x = quantized_per_call(smoothed_input(node, form));
  Node product{.op = Op::MatMulInteger, .inputs = {x[0], codes, x[2]}, .name = node.name};
  if (form.weights == Storage::kUint8) {
    product.inputs.push_back(rw_.constant(zero_points(DType::kU8, scales.size())));
  }
  const ValueId sums = rw_.cast(rw_.add(std::move(product), 1)[0], DType::kF32);
  ValueId result = rw_.add(Op::Mul, {sums, rw_.add(Op::Mul, {x[1], rw_.constant(scales)})});
  if (node.input(2) != kAbsent) result = rw_.add(Op::Add, {result, node.inputs[2]});
  rw_.define(node.output(), result);
}

void QuantizedWriter::write_integer_conv(Node& node, const Form& form) {
  const Node original = node;
  const bool per_call = form.activations == Activations::kPerCall;
  const Quantization map = fitter_.input_map(original, form);
  const ValueId x = smoothed_input(original, form);
  const auto [codes, scales] = stored(original, 1, 0, form);
  node.inputs[0] =
      per_call ? rw_.add(Op::DequantizeLinear, quantized_per_call(x)) : through_codes(x, map);
  node.inputs[1] = dequantized(codes, scales, 0);
  if (node.input(2) != kAbsent && !rw_.module().constant(node.inputs[2])) return;
  const std::vector<float>& bias = fitter_.bias(original, form);
  if (bias.empty()) return;
  const std::string name = rw_.module().values[codes].name + "_bias";
  node.inputs.resize(3);
  if (per_call) {
    node.inputs[2] = rw_.constant(Tensor::of(scales.shape(), bias), name);
    return;
  }
  std::vector<float> units = scales.to_vector<float>();
  std::vector<double> counts(units.size());
  for (size_t i = 0; i < units.size(); ++i) {
    units[i] *= map.scale;
    counts[i] = std::nearbyint(bias[i] / double{units[i]});
  }
  node.inputs[2] =
      dequantized(rw_.constant(Tensor::of(scales.shape(), counts).contiguous(DType::kI32), name),
                  Tensor::of(scales.shape(), units), 0);
}

}  // namespace narrowcast::search
