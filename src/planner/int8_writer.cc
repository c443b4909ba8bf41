#include "planner/int8_writer.h"

#include <cmath>

#include "formats/quantization.h"
#include "tensor/views.h"

namespace narrowcast::planner {
namespace {

// Codes, scale and zero point for the range that `value` has in each call.
ValueIds quantize_per_call(Rewriter& rw, ValueId value) {
  return rw.once({static_cast<int64_t>(Op::DynamicQuantizeLinear), value},
                 [&] { return rw.add({.op = Op::DynamicQuantizeLinear, .inputs = {value}}, 3); });
}

ValueId zero_points(Rewriter& rw, DType dtype, int64_t channels) {
  const Tensor zero = Tensor::scalar(dtype == DType::kU8 ? kUnsignedZero : uint8_t{0});
  return rw.constant(broadcast_to(zero, {channels}).contiguous(dtype));
}

// `scales`, shaped to broadcast along `axis` of a tensor of `rank`.
Tensor along_axis(const Tensor& scales, int64_t axis, int64_t rank) {
  return reshaped(scales, scales.shape() + Shape::filled(rank - axis - 1, 1));
}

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
  } else if (node.op == Op::LSTM) {
    consider(1, 1);
    consider(2, 1);
  } else if (node.op == Op::Gather && node.attributes.integer("axis", 0) == 0) {
    consider(0, 0);
  }
  return operands;
}

bool Int8Writer::write(Rewriter& rw, Node& node, Choice choice) {
  if (choice == Choice::kWide) return false;
  if (node.op == Op::Gather) {
    write_table(rw, node);
    return true;
  }
  if (choice == Choice::kWeightsOnly) {
    for (const auto& [index, axis] : weight_operands(module_, node)) {
      node.inputs[index] = widened(rw, {node.inputs[index], axis, WeightCodes::kSigned8Bit});
    }
    return false;
  }
  const bool seven_bits = choice == Choice::kStatic7Bit || choice == Choice::kPerCall7Bit;
  const WeightCodes format = seven_bits ? WeightCodes::kSigned7Bit : WeightCodes::kUnsigned8Bit;
  if (node.op == Op::Conv) {
    write_conv(rw, node, format, choice == Choice::kPerCall7Bit || choice == Choice::kPerCall8Bit);
    return false;
  }
  write_matmul(rw, node, format);
  return true;
}

Quantization Int8Writer::static_map(ValueId value) const {
  const analysis::Statistics& seen = calibration_[value];
  return Quantization::covering(static_cast<float>(seen.low), static_cast<float>(seen.high));
}

ValueId Int8Writer::in_static_range(Rewriter& rw, ValueId value) const {
  const ValueIds quantized = rw.once({static_cast<int64_t>(Op::QuantizeLinear), value}, [&] {
    const Quantization map = static_map(value);
    const ValueId scale = rw.scalar(map.scale, DType::kF32);
    const ValueId zero_point = rw.scalar(map.zero_point, DType::kU8);
    return ValueIds{rw.add(Op::QuantizeLinear, {value, scale, zero_point}), scale, zero_point};
  });
  return rw.add(Op::DequantizeLinear, quantized);
}

Int8Writer::Stored Int8Writer::store(Rewriter& rw, const Request& request) {
  QuantizedWeights& weights = quantized_[request];
  if (!weights.codes) {
    // Runtimes hold a bias in int32, in units of both scales. A filter of tiny weights needs a
    // scale large enough for that, also when a call's range is narrower than the calibrated one.
    std::vector<float> least;
    if (request.bias != kAbsent) least = module_.constant(request.bias)->to_vector<float>();
    for (float& entry : least) entry = std::abs(entry) / static_map(request.input).scale * 0x1p-24F;
    weights =
        quantize_weights(*module_.constant(request.weights), request.axis, request.format, least);
  }
  const auto [entry, is_new] = constants_.try_emplace(request);
  if (is_new) entry->second = rw.constant(weights.codes, module_.values[request.weights].name);
  return {entry->second, weights.scales};
}

// Not a DequantizeLinear: ONNX Runtime would fuse that into a kernel that rounds activations too.
ValueId Int8Writer::widened(Rewriter& rw, const Request& request) {
  const auto [codes, scales] = store(rw, request);
  const int64_t rank = module_.constant(request.weights)->rank();
  return rw.add(Op::Mul,
                {rw.as(codes, DType::kF32), rw.constant(along_axis(scales, request.axis, rank))});
}

void Int8Writer::write_table(Rewriter& rw, const Node& node) {
  const auto [codes, scales] = store(rw, {node.inputs[0], 0, WeightCodes::kSigned8Bit});
  const int64_t rank = module_.constant(node.inputs[0])->rank();
  const ValueId indices = node.inputs[1];
  const ValueId rows =
      rw.add({.op = Op::Gather, .inputs = {codes, indices}, .name = node.name}, 1)[0];
  const ValueId factors = rw.add(Op::Gather, {rw.constant(along_axis(scales, 0, rank)), indices});
  rw.define(node.output(), rw.add(Op::Mul, {rw.cast(rows, DType::kF32), factors}));
}

void Int8Writer::write_matmul(Rewriter& rw, const Node& node, WeightCodes format) {
  const bool transposed = node.attributes.flag("transB");
  auto [codes, scales] = store(rw, {node.inputs[1], transposed ? 0 : 1, format});
  if (transposed) {
    codes =
        rw.constant(permuted(*rw.module().constant(codes), {1, 0}), rw.module().values[codes].name);
  }
  const ValueIds x = quantize_per_call(rw, node.inputs[0]);
  Node product{.op = Op::MatMulInteger, .inputs = {x[0], codes, x[2]}, .name = node.name};
  if (format == WeightCodes::kUnsigned8Bit) {
    product.inputs.push_back(zero_points(rw, DType::kU8, scales.size()));
  }
  const ValueId sums = rw.cast(rw.add(std::move(product), 1)[0], DType::kF32);
  ValueId result = rw.add(Op::Mul, {sums, rw.add(Op::Mul, {x[1], rw.constant(scales)})});
  if (node.input(2) != kAbsent) result = rw.add(Op::Add, {result, node.inputs[2]});
  rw.define(node.output(), result);
}

void Int8Writer::write_conv(Rewriter& rw, Node& node, WeightCodes format, bool per_call) {
  const ValueId x = node.inputs[0];
  const Tensor* bias = module_.constant(node.input(2));
  const auto [codes, scales] =
      store(rw, {node.inputs[1], 0, format, bias ? node.inputs[2] : kAbsent, bias ? x : kAbsent});
  const auto dequantized = [&](ValueId stored, const Tensor& units) {
    const ValueId zeros = zero_points(rw, rw.module().dtype(stored), units.size());
    return rw.add(Op::DequantizeLinear, {stored, rw.constant(units), zeros}, {{"axis", 0}});
  };
  node.inputs[0] =
      per_call ? rw.add(Op::DequantizeLinear, quantize_per_call(rw, x)) : in_static_range(rw, x);
  node.inputs[1] = dequantized(codes, scales);
  if (!bias || per_call) return;
  std::vector<float> units = scales.to_vector<float>();
  std::vector<double> counts = bias->to_vector<double>();
  for (size_t i = 0; i < units.size(); ++i) {
    units[i] *= static_map(x).scale;
    counts[i] = std::nearbyint(counts[i] / units[i]);
  }
  const ValueId stored = rw.constant(Tensor::of(scales.shape(), counts).contiguous(DType::kI32),
                                     module_.values[node.inputs[2]].name);
  node.inputs[2] = dequantized(stored, Tensor::of(scales.shape(), units));
}

}  // namespace narrowcast::planner
