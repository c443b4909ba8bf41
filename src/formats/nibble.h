#pragma once

#include <cmath>
#include <cstdint>

#include "narrowcast/dtype.h"

namespace narrowcast {

/// A 4-bit integer in the low half of a byte. Like the wider integers, it truncates and wraps.
template <DType Type, int Lowest>
class Nibble {
 public:
  static constexpr DType kDType = Type;

  Nibble() = default;
  explicit Nibble(double value)
      : bits_(std::abs(value) < 0x1p62 ? static_cast<int64_t>(value) & 0xf : 0) {}
  static Nibble lowest() { return Nibble(Lowest); }
  static Nibble largest() { return Nibble(Lowest + 15); }

  explicit operator double() const { return ((bits_ - Lowest) & 0xf) + Lowest; }

 private:
  uint8_t bits_;
};

using Int4 = Nibble<DType::kI4, -8>;
using UInt4 = Nibble<DType::kU4, 0>;

}  // namespace narrowcast
