#include "base/arithmetic.h"
#include "base/errors.h"
#include "formats/codec.h"
#include "formats/elements.h"
#include "ops/quantize.h"
#include "ops/registry.h"
#include "ops/rotation.h"
#include "reference/families.h"
#include "reference/map.h"
#include "tensor/reader.h"
#include "tensor/views.h"

namespace narrowcast::reference {
namespace {

// `given`, with each entry along `axis` repeated for a block of the data.
Tensor over_blocks(const Tensor& given, const Shape& data, int64_t axis, int64_t block) {
  Shape expected = data;
  block = std::min(block, std::max<int64_t>(data[axis], 1));
  expected[axis] = divide_up(data[axis], block);
  if (given.shape() != expected) {
    fail("expected scales of shape {}, but got {}", to_string(expected), to_string(given.shape()));
  }
  const auto with = [axis](const Dims& dims, int64_t entry) {
    return dims.slice(0, axis + 1) + Dims{entry} + dims.from(axis + 1);
  };
  const Tensor repeated = given.view(with(expected, block), with(given.strides(), 0));
  expected[axis] *= block;
  return sliced(reshaped(repeated, expected), axis, 0, data[axis]);
}

// Operand `index`, a scale or a zero point, shaped to broadcast against the data.
Tensor parameter(const Call& call, size_t index) {
  const Tensor* given = call.optional(index);
  if (!given) return Tensor::scalar(0.0);
  if (given->size() == 1) return reshaped(*given, {});
  const Shape& data = call.input(0).shape();
  const bool is_internal = !is_onnx(call.node.op);
  const int64_t block =
      is_internal ? ops::encoding_of(call.node).block : call.attributes().integer("block_size", 0);
  if (is_internal && block == 0) return *given;
  const int64_t axis = resolve_axis(call.attributes().integer("axis", 1), data.size());
  if (block > 0) return over_blocks(*given, data, axis, block);
  if (given->shape() != Shape{data[axis]}) {
    fail("expected one scale and zero point, or {} for axis {}, but got shape {}", data[axis], axis,
         to_string(given->shape()));
  }
  return reshaped(*given, Shape{data[axis]} + Shape::filled(data.size() - axis - 1, 1));
}

template <class Function>
void map_with_parameters(const Call& call, DType dtype, const Function& function) {
  const Tensor scale = parameter(call, 1);
  const Tensor zero_point = parameter(call, 2);
  const std::array operands{call.inputs[0], &scale, &zero_point};
  call.outputs[0] = map_elements<double, 3>(operands, dtype, call.pool, function);
}

DType result_type(const Call& call) {
  return ops::definition(call.node.op).infer(call.query(), 0).dtype;
}

// FP64 `reals` as `dtype`, rounded as the attributes of Cast and QuantizeLinear say.
Tensor to_minifloat(const Call& call, const Tensor& reals, DType dtype) {
  using Round = PowerOfTwo::Round;
  const bool saturate = call.attributes().flag("saturate", true);
  const std::string_view mode = call.attributes().text("round_mode", "up");
  const Round round = mode == "up" ? Round::kUp : mode == "down" ? Round::kDown : Round::kNearest;
  return visit_dtype(dtype, [&]<class T>() -> Tensor {
    if constexpr (is_minifloat(kDTypeOf<T>)) {
      return map_elements<double, 1>(std::array{&reals}, dtype, call.pool, [&](double x) {
        if constexpr (std::is_same_v<T, PowerOfTwo>) {
          return T(x, saturate, round);
        } else {
          return T(x, saturate);
        }
      });
    } else {
      throw std::logic_error("internal error: expected a float of eight bits or fewer");
    }
  });
}

void cast(const Call& call) {
  const Tensor& x = call.input(0);
  const DType from = x.dtype();
  const DType to = call.attributes().dtype("to", DType::kNone);
  if (!x || to == element_of(from)) {
    call.outputs[0] = x;
  } else if (is_sequence(from)) {
    call.outputs[0] = x.contiguous(sequence_of(to));
  } else if (is_minifloat(to)) {
    call.outputs[0] = to_minifloat(call, x, to);
  } else {
    call.outputs[0] = map_blocks(call.inputs, from, to, to, call.pool,
                                 [=](const void* const* blocks, void* results, int64_t count) {
                                   convert_elements(from, blocks[0], 1, to, results, count);
                                 });
  }
}

// x / scale, divided as T.
template <class T>
double quotient(double x, double scale) {
  const auto rounded = [](double value) {
    return convert_element<double>(convert_element<T>(value));
  };
  return rounded(rounded(x) / rounded(scale));
}

// Null for the usual division, in fp32. Runtimes use that for 16-bit scales too.
auto divider(const Call& call) -> double (*)(double, double) {
  const DType precision = call.attributes().dtype("precision", DType::kNone);
  if (precision == DType::kF16) return quotient<Float16>;
  if (precision == DType::kBF16) return quotient<BFloat16>;
  if (precision == DType::kF64) return quotient<double>;
  return nullptr;
}

void quantize_statically(const Call& call) {
  const DType dtype = result_type(call);
  const auto divide = divider(call);
  if (is_minifloat(dtype)) {
    map_with_parameters(call, DType::kF64, [divide](double x, double scale, double zero_point) {
      const double units = divide ? divide(x, scale) : static_cast<float>(x / scale);
      return zero_point == 0 ? units : units + zero_point;
    });
    call.outputs[0] = to_minifloat(call, call.outputs[0], dtype);
    return;
  }
  const Limits limits = limits_of(dtype);
  map_with_parameters(call, dtype, [=](double x, double scale, double zero_point) {
    const Quantization map{divide ? 1 : static_cast<float>(scale),
                           static_cast<int32_t>(zero_point)};
    return map.encode(divide ? std::nearbyint(divide(x, scale)) : x, limits.lowest, limits.highest);
  });
}

void dequantize(const Call& call) {
  map_with_parameters(call, result_type(call), [](double code, double scale, double zero_point) {
    return (code - zero_point) * scale;
  });
}

void quantize_dynamically(const Call& call, const Encoding& encoding) {
  const Codec codec(encoding);
  const Limits limits = limits_of(encoding.dtype);
  const Tensor& x = call.input(0);
  const Tensor values = x.contiguous(DType::kF32);
  const Shape shape = ops::dynamic_scale_shape(encoding, x.shape());
  const Tensor scales = Tensor::empty(DType::kF32, shape);
  const Tensor zero_points = Tensor::empty(DType::kI32, shape);
  for (int64_t group = 0; group < scales.size(); ++group) {
    const int64_t length = x.size() / scales.size();
    const Quantization map =
        codec.map_for(std::span(values.data<float>() + (group * length), length));
    scales.mutable_data<float>()[group] = map.scale;
    zero_points.mutable_data<int32_t>()[group] = map.zero_point;
  }
  const auto encode = [=](double value, double scale, double zero_point) {
    return Quantization{static_cast<float>(scale), static_cast<int32_t>(zero_point)}.encode(
        value, limits.lowest, limits.highest);
  };
  const std::array results{map_elements<double, 3>(std::array{&x, &scales, &zero_points},
                                                   encoding.dtype, call.pool, encode),
                           scales.contiguous(x.dtype()),
                           (encoding.symmetric ? Tensor::scalar(codec.zero_point()) : zero_points)
                               .contiguous(encoding.dtype)};
  std::copy_n(results.begin(), call.outputs.size(), call.outputs.begin());
}

void quantize(const Call& call) {
  const Encoding encoding = ops::encoding_of(call.node);
  encoding.dynamic ? quantize_dynamically(call, encoding) : quantize_statically(call);
}

void rotate(const Call& call) {
  const Tensor& x = call.input(0);
  call.outputs[0] = ops::rotated(x, ops::rotation_block(call.node)).contiguous(x.dtype());
}

constexpr Entry kQuantizationKernels[] = {
    {Op::Cast, cast},
    {Op::Quantize, quantize},
    {Op::Dequantize, dequantize},
    {Op::Rotate, rotate},
    {Op::QuantizeLinear, quantize_statically},
    {Op::DequantizeLinear, dequantize},
    {Op::DynamicQuantizeLinear,
     [](const Call& call) { quantize_dynamically(call, kDynamicUint8); }},
};

}  // namespace

std::span<const Entry> quantization_kernels() { return kQuantizationKernels; }

}  // namespace narrowcast::reference
