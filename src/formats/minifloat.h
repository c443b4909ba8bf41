#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <utility>

#include "narrowcast/dtype.h"

namespace narrowcast {

/// Which codes of a small float are no finite number.
enum class Specials : uint8_t {
  kAsIeee,
  /// The highest code of each sign is NaN.
  kHighestIsNan,
  /// The code of -0 is NaN.
  kMinusZeroIsNan,
  /// None. NaN becomes -0, as in ONNX's tests.
  kNone,
};

/// A signed float in the low bits of a byte. Rounding is to nearest with ties to even.
template <DType Type, int ExponentBits, int FractionBits, Specials Kind>
class Minifloat {
 public:
  static constexpr DType kDType = Type;

  Minifloat() = default;
  /// Without `saturate`, what rounds past the largest value is infinite, or else NaN.
  explicit Minifloat(double value, bool saturate = true) : bits_(encode(value, saturate)) {}
  static Minifloat largest() { return Minifloat(INFINITY); }
  static Minifloat lowest() { return Minifloat(-INFINITY); }

  explicit operator double() const {
    if (Kind == Specials::kMinusZeroIsNan && std::cmp_equal(bits_, kSign)) return NAN;
    const int code = bits_ & (kSign - 1);
    const int exponent = code / kOne;
    const int significand = exponent == 0 ? code : kOne + (code % kOne);
    const auto unit = std::bit_cast<double>(
        static_cast<uint64_t>(1023 + std::max(exponent, 1) - kBias - FractionBits) << 52);
    double magnitude = significand * unit;
    if (code > kLargest) magnitude = code == kInfinity ? INFINITY : NAN;
    return bits_ & kSign ? -magnitude : magnitude;
  }

 private:
  static constexpr int kOne = 1 << FractionBits;
  static constexpr int kSign = kOne << ExponentBits;
  static constexpr int kBias = (1 << (ExponentBits - 1)) - (Kind != Specials::kMinusZeroIsNan);
  static constexpr int kInfinity = Kind == Specials::kAsIeee ? kSign - kOne : -1;
  static constexpr bool kSignedNan = Kind == Specials::kAsIeee || Kind == Specials::kHighestIsNan;
  static constexpr int kLargest =
      Kind == Specials::kAsIeee ? kInfinity - 1 : kSign - 1 - kSignedNan;

  static int encode(double value, bool saturate) {
    const int sign = std::signbit(value) ? kSign : 0;
    const int nan = kSignedNan ? sign | (kSign - 1) : kSign;
    if (std::isnan(value)) return nan;
    const double magnitude = std::min(std::abs(value), 0x1p20);
    // A significand that rounds up to two carries into the exponent, as it should.
    const int exponent = std::ilogb(std::max(magnitude, 2.0 / (1 << kBias)));
    const double significand = std::nearbyint(std::ldexp(magnitude, FractionBits - exponent));
    const int code = (kOne * (exponent + kBias - 1)) + static_cast<int>(significand);
    if (code == 0 && Kind == Specials::kMinusZeroIsNan) return 0;
    if (code <= kLargest || saturate || Kind == Specials::kNone) {
      return sign | std::min(code, kLargest);
    }
    return Kind == Specials::kAsIeee ? sign | kInfinity : nan;
  }

  uint8_t bits_;
};

using Float8 = Minifloat<DType::kF8, 4, 3, Specials::kHighestIsNan>;
using Float8Uz = Minifloat<DType::kF8Uz, 4, 3, Specials::kMinusZeroIsNan>;
using Float8E5 = Minifloat<DType::kF8E5, 5, 2, Specials::kAsIeee>;
using Float8E5Uz = Minifloat<DType::kF8E5Uz, 5, 2, Specials::kMinusZeroIsNan>;
using Float4 = Minifloat<DType::kF4, 2, 1, Specials::kNone>;

/// E8M0, the scale of the microscaling formats: a power of two from 2^-127 to 2^127, or NaN.
class PowerOfTwo {
 public:
  static constexpr DType kDType = DType::kF8E8;
  /// Ties go up.
  enum class Round : uint8_t { kUp, kDown, kNearest };

  PowerOfTwo() = default;
  /// The sign is ignored. Without `saturate`, a value out of range is NaN.
  explicit PowerOfTwo(double value, bool saturate = true, Round round = Round::kUp) {
    const double held = std::clamp(std::abs(value), 0x1p-127, 0x1p127);
    if (std::isnan(value) || (!saturate && held != std::abs(value))) {
      bits_ = kNan;
      return;
    }
    const int exponent = std::ilogb(held);
    const double significand = std::ldexp(held, -exponent);
    const bool up = round == Round::kUp ? significand > 1 : significand >= 1.5;
    bits_ = kBias + exponent + (up && round != Round::kDown);
  }
  static PowerOfTwo largest() { return PowerOfTwo(INFINITY); }
  static PowerOfTwo lowest() { return PowerOfTwo(0); }

  explicit operator double() const { return bits_ == kNan ? NAN : std::ldexp(1.0, bits_ - kBias); }

 private:
  static constexpr int kBias = 127;
  static constexpr int kNan = 0xff;

  uint8_t bits_;
};

}  // namespace narrowcast
