#pragma once

#include <span>

#include "narrowcast/tensor.h"

namespace narrowcast::planner {

enum class WeightCodes : uint8_t {
  /// int8 from -64 to 64.
  kSigned7Bit,
  /// int8 from -127 to 127.
  kSigned8Bit,
  /// The same values as uint8, around kUnsignedZero.
  kUnsigned8Bit,
};
inline constexpr uint8_t kUnsignedZero = 128;

struct QuantizedWeights {
  Tensor codes;
  /// An fp32 vector.
  Tensor scales;
};

/// Rounds to nearest, symmetrically, with one scale for each index along `axis`. No scale is below
/// its entry in `least_scales`, which may be empty.
QuantizedWeights quantize_weights(const Tensor& weights, int64_t axis, WeightCodes format,
                                  std::span<const float> least_scales = {});

}  // namespace narrowcast::planner
