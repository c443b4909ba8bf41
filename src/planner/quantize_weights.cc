#include "planner/quantize_weights.h"

#include <cmath>

#include "formats/quantization.h"
#include "tensor/views.h"

namespace narrowcast::planner {

QuantizedWeights quantize_weights(const Tensor& weights, int64_t axis, WeightCodes format,
                                  std::span<const float> least_scales) {
  // Low enough to lose nothing, and high enough that products of two scales stay normal.
  constexpr float kLeastScale = 1e-18F;
  const int32_t largest = format == WeightCodes::kSigned7Bit ? 64 : 127;
  const int32_t zero = format == WeightCodes::kUnsigned8Bit ? kUnsignedZero : 0;
  const Dims order = Dims{axis} + Dims::range(0, weights.rank()).without(axis);
  const Tensor rows = permuted(weights, order).contiguous(DType::kF32);
  const int64_t channels = rows.shape()[0];
  const int64_t length = rows.shape().from(1).elements();

  const Tensor codes = Tensor::empty(zero == 0 ? DType::kI8 : DType::kU8, rows.shape());
  const Tensor scales = Tensor::empty(DType::kF32, {channels});
  auto* code = codes.mutable_data<uint8_t>();
  for (int64_t channel = 0; channel < channels; ++channel) {
    const std::span row(rows.data<float>() + (channel * length), length);
    float peak = 0;
    for (const float weight : row) peak = std::max(peak, std::abs(weight));
    const float least = least_scales.empty() ? 0 : least_scales[channel];
    const Quantization map{std::max({peak / static_cast<float>(largest), least, kLeastScale}),
                           zero};
    scales.mutable_data<float>()[channel] = map.scale;
    for (const float weight : row) {
      *code++ = static_cast<uint8_t>(map.encode(weight, zero - largest, zero + largest));
    }
  }
  return {permuted(codes, inverse_permutation(order)).contiguous(), scales};
}

}  // namespace narrowcast::planner
