#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace narrowcast {

/// The affine map between real values and integer codes: value = (code - zero_point) * scale.
struct Quantization {
  float scale = 1;
  int32_t zero_point = 0;

  bool operator==(const Quantization&) const = default;

  /// The uint8 map that covers `low` to `high` and holds zero exactly, as ONNX's
  /// DynamicQuantizeLinear defines it.
  static Quantization covering(float low, float high) {
    low = std::min(low, 0.0F);
    high = std::max(high, 0.0F);
    const float scale = (high - low) / 255;
    if (scale == 0) return {};
    return {scale, static_cast<int32_t>(Quantization{scale, 0}.encode(-low, 0, 255))};
  }

  /// The nearest code from `lowest` to `highest`, ties to even. NaN gives `lowest`. The quotient
  /// is taken in fp32, as devices take it, so that ties fall the same way.
  int64_t encode(double value, double lowest, double highest) const {
    const double code = double{std::nearbyint(static_cast<float>(value / scale))} + zero_point;
    return static_cast<int64_t>(code > lowest ? std::min(code, highest) : lowest);
  }
};

}  // namespace narrowcast
