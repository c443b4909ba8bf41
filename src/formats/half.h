#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "narrowcast/dtype.h"

namespace narrowcast {

/// A 16-bit binary float. It is rounded straight from double, to nearest with ties to even:
/// going through float would round twice.
template <DType Type, int FractionBits>
class Half {
 public:
  static constexpr DType kDType = Type;

  Half() = default;
  constexpr explicit Half(double value) : bits_(encode(value)) {}
  static constexpr Half from_bits(uint16_t bits) { return std::bit_cast<Half>(bits); }
  static constexpr Half largest() { return from_bits(kInfinity - 1); }
  static constexpr Half lowest() { return from_bits(0x8000 | (kInfinity - 1)); }

  constexpr uint16_t bits() const { return bits_; }

  constexpr explicit operator double() const {
    const uint64_t code = bits_ & 0x7fff;
    uint64_t magnitude = (code + kRebias) << kDropped;
    if (code >= kInfinity) magnitude |= kDoubleInfinity;
    if (code < kSmallestNormal) {
      const auto shifted = std::bit_cast<double>(kSubnormalAnchor + code);
      magnitude = std::bit_cast<uint64_t>(shifted - std::bit_cast<double>(kSubnormalAnchor));
    }
    return std::bit_cast<double>(magnitude | (uint64_t{bits_} >> 15 << 63));
  }

 private:
  static constexpr int kDropped = 52 - FractionBits;
  static constexpr uint64_t kBias = (1 << (14 - FractionBits)) - 1;
  static constexpr uint64_t kRebias = (1023 - kBias) << FractionBits;
  static constexpr uint64_t kSmallestNormal = 1 << FractionBits;
  static constexpr uint64_t kInfinity = 0x8000 - kSmallestNormal;
  static constexpr uint64_t kDoubleInfinity = uint64_t{0x7ff} << 52;
  // The double whose last place is this format's smallest subnormal.
  static constexpr uint64_t kSubnormalAnchor = (1024 - kBias + kDropped) << 52;

  static constexpr uint16_t encode(double value) {
    const auto bits = std::bit_cast<uint64_t>(value);
    const uint64_t magnitude = bits << 1 >> 1;
    const uint64_t below_half = (uint64_t{1} << (kDropped - 1)) - 1;
    const uint64_t rounded = (magnitude + below_half + ((magnitude >> kDropped) & 1)) >> kDropped;
    uint64_t code = std::min(rounded - kRebias, kInfinity);
    if (magnitude >> kDropped < kRebias + kSmallestNormal) {
      const double sum = std::bit_cast<double>(magnitude) + std::bit_cast<double>(kSubnormalAnchor);
      code = std::bit_cast<uint64_t>(sum) - kSubnormalAnchor;
    }
    if (magnitude > kDoubleInfinity) code = kInfinity + (kSmallestNormal / 2);
    return static_cast<uint16_t>(code | (bits >> 63 << 15));
  }

  uint16_t bits_;
};

using Float16 = Half<DType::kF16, 10>;
using BFloat16 = Half<DType::kBF16, 7>;

}  // namespace narrowcast
