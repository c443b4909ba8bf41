#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "narrowcast/dtype.h"

namespace narrowcast {

/// fp8 in the form E4M3FN: four exponent bits, three fraction bits, one NaN and no infinity.
/// Rounding is to nearest with ties to even, and saturates at 448.
class Float8 {
 public:
  static constexpr DType kDType = DType::kF8;

  Float8() = default;
  explicit Float8(double value) : bits_(std::signbit(value) ? 0x80 : 0) {
    const double magnitude = std::min(std::abs(value), 448.0);
    if (std::isnan(value)) {
      bits_ |= kNan;
      return;
    }
    // A significand that rounds up to 16 carries into the exponent, as it should.
    const int exponent = std::ilogb(std::max(magnitude, 0x1p-6));
    const double significand = std::nearbyint(std::ldexp(magnitude, 3 - exponent));
    bits_ |= (8 * (exponent + 6)) + static_cast<int>(significand);
  }
  static Float8 largest() { return Float8(448); }
  static Float8 lowest() { return Float8(-448); }

  explicit operator double() const {
    const int code = bits_ & 0x7f;
    const double magnitude = code == kNan ? NAN
                             : code < 8   ? code * 0x1p-9
                                          : (8 + (code % 8)) * 0x1p-10 * (1 << (code / 8));
    return bits_ & 0x80 ? -magnitude : magnitude;
  }

 private:
  static constexpr int kNan = 0x7f;

  uint8_t bits_;
};

}  // namespace narrowcast
