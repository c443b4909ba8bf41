#pragma once

#include "integer/ranges.h"

// A network in integers. Each layer's arithmetic is TOSA's, and is given in docs/devices.md, so
// that every back end computes the same bits from these numbers.
namespace narrowcast::integer {

/// real = (code - zero_point) * scale. Codes are signed, and those of 16 bits have no zero point.
struct Codes {
  int bits = 8;
  float scale = kBlankScale;
  int32_t zero_point = 0;
  /// If there are any, one more factor for each innermost channel.
  std::vector<double> channel_scales;

  /// The scale of a tensor that is always zero. It leaves its readers their precision.
  static constexpr float kBlankScale = 0x1p-64F;

  DType dtype() const { return bits == 8 ? DType::kI8 : DType::kI16; }
  int32_t highest() const { return (1 << (bits - 1)) - 1; }
  int32_t lowest() const { return -highest() - 1; }
  /// The nearest. NaN becomes zero.
  int32_t code_of(double real) const;
  double real_of(int32_t code) const { return static_cast<double>(code - zero_point) * scale; }
};

/// (x * multiplier + 2^(shift - 1)) >> shift.
struct Rescaling {
  /// One, or one for each channel. None is negative.
  std::vector<int32_t> multipliers;
  int shift = 0;
};

/// What one layer computes with.
struct Numbers {
  /// A convolution's, laid out like its real ones. With `bias`, no sum leaves 32 bits.
  std::vector<int8_t> weights;
  std::vector<int32_t> bias;
  /// What a sum multiplies its terms by.
  std::array<int32_t, 2> factors{};
  /// For 8-bit codes, the result for each. For 16-bit ones, 513 to interpolate between.
  std::vector<int32_t> table;
  /// From a softmax's differences to places in its table.
  Rescaling to_table;
  /// How far its exponentials are shifted right, so that their sum fits.
  int table_shift = 0;
  /// To the result's scale. Then its zero point is added, and it is clamped.
  Rescaling rescaling;
  int32_t low = 0;
  int32_t high = 0;
};

/// In a sum with a 16-bit term, the factor of an 8-bit one is a multiple of this. So much of it can
/// be applied first, to give both one width.
inline constexpr int32_t kByteToHalf = 128;

/// A softmax finds 1 / m for m from 1 to 2, with this many bits after the point, by Newton's method
/// from the line kReciprocalStart - kReciprocalSlope * m.
inline constexpr int kReciprocalBits = 30;
inline constexpr int32_t kReciprocalStart = (int64_t{24} << kReciprocalBits) / 17;
inline constexpr int32_t kReciprocalSlope = (int64_t{8} << kReciprocalBits) / 17;
inline constexpr int kReciprocalSteps = 2;

struct Plan {
  Network network;
  /// By buffer.
  std::vector<Codes> codes;
  /// By layer.
  std::vector<Numbers> numbers;

  /// Of a constant buffer.
  std::vector<int32_t> constant(BufferId buffer) const;
};

/// By buffer. `bits` are 8 or 16 for each family.
std::vector<Codes> choose_codes(const Ranges& ranges, std::span<const int> bits);

Plan make_plan(const Network& network, const Ranges& ranges, std::span<const int> bits,
               ThreadPool& pool);

}  // namespace narrowcast::integer
