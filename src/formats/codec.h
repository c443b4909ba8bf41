#pragma once

#include <algorithm>
#include <limits>
#include <span>

#include "formats/encoding.h"
#include "formats/quantization.h"

namespace narrowcast {

/// The arithmetic of a quantised Encoding: which codes it has, and how its scales are chosen.
class Codec {
 public:
  explicit Codec(const Encoding& encoding);

  /// The code for zero if the encoding is symmetric: 128 in uint8, and 0 in a signed type.
  int32_t zero_point() const { return zero_point_; }
  /// The largest code, less the zero point.
  double largest() const { return highest_; }
  /// How many steps lie between the ends of an integer encoding's range.
  double steps() const;

  /// The code nearest to a value in units of its scale, less the zero point.
  double round(double units) const {
    if (round_float_) return round_float_(units);
    constexpr double kRounder = 0x1.8p52;  // Adding it rounds to an integer, with no call.
    return (std::clamp(units, lowest_, highest_) + kRounder) - kRounder;
  }

  /// The scale for one channel or block of symmetric weights.
  float scale_for(std::span<const float> weights) const;
  /// Added to the scale of a row or an image, so that all zeros can be divided by it. For a norm it
  /// also covers the elements whose squares underflow.
  float least_scale() const {
    return encoding_.is_scaled_by_norm() ? 0x1p-70F : std::numeric_limits<float>::min();
  }
  /// Symmetric integer activations have a scale of this times their size, plus least_scale(). Their
  /// size is their largest magnitude, or their norm.
  float step_per_size() const { return step_per_size_; }
  /// The map for activations from `low` to `high`.
  Quantization map_for(float low, float high) const;
  /// The map for these very activations. That of a row or an image has a scale of NaN if any
  /// of them is not finite, so that it cannot pass for a number.
  Quantization map_for(std::span<const float> activations) const;

 private:
  float symmetric_scale(float size) const { return (size * step_per_size_) + least_scale(); }

  Encoding encoding_;
  double (*round_float_)(double) = nullptr;
  int32_t zero_point_ = 0;
  double lowest_ = 0;
  double highest_ = 0;
  float step_per_size_ = 0;
};

/// 7 if symmetric int8 `codes` fit an encoding of so many bits, and otherwise 8.
int bits_needed(std::span<const int8_t> codes);

/// The fewest bits that hold each of `codes` in two's complement.
int signed_width(std::span<const int8_t> codes);

/// Whether bf16 holds each of `values` exactly.
bool fits_bf16(std::span<const float> values);

}  // namespace narrowcast
