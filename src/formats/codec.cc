#include "formats/codec.h"

#include <bit>
#include <cmath>
#include <numeric>

#include "formats/elements.h"

namespace narrowcast {
namespace {

// With few bits every code counts, also the lowest, which has no positive twin. Blocks of under
// eight bits are packed, which leaves no room for that twin either.
bool uses_lowest_code(const Encoding& encoding) {
  return !encoding.has_positive_scales &&
         encoding.bits <= (encoding.per == Granularity::kBlock ? 7 : 4);
}

double norm_of(std::span<const float> values) {
  const auto square = [](double x) { return x * x; };
  return std::sqrt(std::transform_reduce(values.begin(), values.end(), 0.0, std::plus{}, square));
}

}  // namespace

Codec::Codec(const Encoding& encoding) : encoding_(encoding) {
  const Limits limits = limits_of(encoding.dtype);
  if (is_minifloat(encoding.dtype)) {
    highest_ = limits.highest;
    visit_dtype(encoding.dtype, [this]<class T>() {
      round_float_ = [](double x) { return convert_element<double>(convert_element<T>(x)); };
    });
    return;
  }
  if (limits.lowest == 0) zero_point_ = static_cast<int32_t>((limits.highest + 1) / 2);
  // A type with bits to spare holds both ends: seven bits in int8 go from -64 to 64.
  const double half = std::ldexp(1, encoding.bits - 1);
  highest_ = uses_lowest_code(encoding) ? half - 1 : std::min(half, limits.highest - zero_point_);
  lowest_ = uses_lowest_code(encoding) ? -half : -highest_;
  step_per_size_ = static_cast<float>(1 / highest_);
}

double Codec::steps() const {
  return encoding_.symmetric ? highest_ - lowest_ : std::ldexp(1, encoding_.bits) - 1;
}

float Codec::scale_for(std::span<const float> weights) const {
  // Low enough to lose nothing, and high enough that products of two scales stay normal.
  constexpr float kLeast = 1e-18F;
  if (encoding_.is_scaled_by_norm())
    return std::max(static_cast<float>(norm_of(weights) / highest_), kLeast);
  float extreme = 0;
  for (const float weight : weights) {
    extreme = std::abs(weight) > std::abs(extreme) ? weight : extreme;
  }
  const auto largest = static_cast<float>(highest_);
  if (round_float_ || !uses_lowest_code(encoding_)) {
    return std::max(std::abs(extreme) / largest, kLeast);
  }
  // The scale's sign sends the extreme to the lowest code. A little clipping may also pay.
  std::pair<double, float> best{INFINITY, kLeast};
  for (const float beyond : {0.0F, 0.5F, 1.0F, 1.5F, 2.0F}) {
    const float scale = -extreme / (largest + beyond);
    if (std::abs(scale) < kLeast) continue;
    double error = 0;
    for (const float weight : weights) {
      error += std::pow(weight - (scale * round(weight / scale)), 2);
    }
    best = std::min(best, {error, scale});
  }
  return best.second;
}

Quantization Codec::map_for(float low, float high) const {
  low = std::min(low, 0.0F);
  high = std::max(high, 0.0F);
  if (round_float_) {
    // Headroom costs a float little precision. This much is for inputs four times as large, also
    // after a gate has squared them. A power of two makes the scaling exact.
    constexpr double kHeadroom = 16;
    const double peak = high > low ? std::max(-low, high) : 1;
    return {static_cast<float>(std::exp2(std::ceil(std::log2(kHeadroom * peak / highest_))))};
  }
  if (encoding_.symmetric) return {symmetric_scale(std::max(-low, high)), zero_point_};
  // As ONNX's DynamicQuantizeLinear defines it for uint8. Zero is exact.
  const auto lowest = static_cast<int32_t>(limits_of(encoding_.dtype).lowest);
  float scale = (high - low) / static_cast<float>(steps());
  if (encoding_.per == Granularity::kImage) {
    scale = std::isfinite(scale) ? scale + least_scale() : NAN;
  }
  if (scale == 0) return {};
  return {scale, lowest + static_cast<int32_t>(Quantization{scale}.encode(-low, 0, steps()))};
}

Quantization Codec::map_for(std::span<const float> activations) const {
  if (encoding_.is_scaled_by_norm()) {
    const auto norm = static_cast<float>(norm_of(activations));
    return {std::isfinite(norm * norm) ? symmetric_scale(norm) : NAN};
  }
  float low = 0;
  float high = 0;
  const bool keeps_nan = encoding_.symmetric || encoding_.per == Granularity::kImage;
  for (const float value : activations) {
    if (keeps_nan && !std::isfinite(value)) return {NAN, zero_point_};
    low = std::min(low, value);
    high = std::max(high, value);
  }
  return map_for(low, high);
}

int bits_needed(std::span<const int8_t> codes) {
  constexpr size_t kRun = 4096;  // Long enough to vectorise, and short enough to stop early.
  for (size_t first = 0; first < codes.size(); first += kRun) {
    uint8_t furthest = 0;
    for (const int8_t code : codes.subspan(first, std::min(kRun, codes.size() - first))) {
      furthest = std::max(furthest, static_cast<uint8_t>(code + 64));
    }
    if (furthest > 128) return 8;
  }
  return 7;
}

int signed_width(std::span<const int8_t> codes) {
  uint8_t magnitudes = 0;
  for (const int8_t code : codes) magnitudes |= static_cast<uint8_t>(code < 0 ? ~code : code);
  return 1 + static_cast<int>(std::bit_width(magnitudes));
}

bool fits_bf16(std::span<const float> values) {
  return std::ranges::all_of(values,
                             [](float x) { return (std::bit_cast<uint32_t>(x) & 0xFFFF) == 0; });
}

}  // namespace narrowcast
