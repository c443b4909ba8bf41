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

  /// The nearest code from `lowest` to `highest`, ties to even. NaN gives `lowest`. The quotient
  /// is taken in fp32, as devices take it, so that ties fall the same way.
  int64_t encode(double value, double lowest, double highest) const {
    const double code = double{std::nearbyint(static_cast<float>(value / scale))} + zero_point;
    return static_cast<int64_t>(code > lowest ? std::min(code, highest) : lowest);
  }
};

}  // namespace narrowcast
