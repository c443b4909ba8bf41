#pragma once

#include <cmath>
#include <cstdint>

#include "narrowcast/dtype.h"

namespace narrowcast {

/// An integer in the low bits of a byte. Like the wider integers, it truncates and wraps.
template <DType Type, int Lowest>
class SmallInteger {
 public:
  static constexpr DType kDType = Type;

  SmallInteger() = default;
  explicit SmallInteger(double value)
      : bits_(std::abs(value) < 0x1p62 ? static_cast<int64_t>(value) & kMask : 0) {}
  static SmallInteger lowest() { return SmallInteger(Lowest); }
  static SmallInteger largest() { return SmallInteger(Lowest + kMask); }

  explicit operator double() const { return ((bits_ - Lowest) & kMask) + Lowest; }

 private:
  static constexpr int kMask = (1 << packed_bits(Type)) - 1;

  uint8_t bits_;
};

using Int4 = SmallInteger<DType::kI4, -8>;
using UInt4 = SmallInteger<DType::kU4, 0>;
using Int2 = SmallInteger<DType::kI2, -2>;
using UInt2 = SmallInteger<DType::kU2, 0>;

}  // namespace narrowcast
