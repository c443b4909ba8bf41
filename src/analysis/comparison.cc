#include "analysis/comparison.h"

#include <algorithm>
#include <cmath>

namespace narrowcast::analysis {
namespace {

// No mask lies above this.
constexpr double kHighestMask = -900;

// Such as 1e4, 6e4 or 2^15. The slack covers a fill that was itself rounded to 16 bits.
bool is_near_round_number(double magnitude, double tolerance) {
  const double decade = std::pow(10, std::floor(std::log10(magnitude)));
  const double decimal = std::round(magnitude / decade) * decade;
  const double binary = std::exp2(std::round(std::log2(magnitude)));
  return std::min(std::abs(magnitude - decimal), std::abs(magnitude - binary)) <=
         tolerance + (magnitude / 256);
}

// A mask is a huge negative fill, perhaps added to a score. So it lies far below every other value,
// and is within a score's size of a round number, or repeats exactly. A large debt does not.
bool has_masks(std::span<const double> reference, double live_peak) {
  constexpr double kLeastGap = 20;
  constexpr double kBeyondData = 1e15;
  std::vector<double> depths;
  for (const double value : reference) {
    if (value > kHighestMask || !std::isfinite(value)) continue;
    if (-value < kLeastGap * live_peak) return false;
    depths.push_back(-value);
  }
  std::ranges::sort(depths);
  if (depths.size() == reference.size()) return !depths.empty() && depths.front() >= kBeyondData;
  const double tolerance = 2 * live_peak;
  for (size_t i = 0; i < depths.size(); ++i) {
    const bool repeats = (i > 0 && depths[i - 1] == depths[i]) ||
                         (i + 1 < depths.size() && depths[i + 1] == depths[i]);
    if (!repeats && depths[i] < kBeyondData && !is_near_round_number(depths[i], tolerance))
      return false;
  }
  // Very many different values lie close together too, but they spread far.
  constexpr size_t kMostFills = 8;
  size_t fills = 0;
  for (auto next = depths.begin(); next != depths.end() && fills <= kMostFills; ++fills)
    next = std::upper_bound(next, depths.end(), *next + tolerance);
  return fills <= kMostFills;
}

// Such as a sentinel for "no hit", or a mask that was scaled after it was added.
double find_extremes(std::span<const double> reference) {
  constexpr double kLeastGap = 100;
  double ordinary_peak = 0;
  double least_extreme = INFINITY;
  int64_t lead = 0;
  for (const double value : reference) {
    const double size = std::abs(value);
    if (size >= -kHighestMask) {
      least_extreme = std::min(least_extreme, size);
      --lead;
    } else if (size > 0) {
      ordinary_peak = std::max(ordinary_peak, size);
      ++lead;
    }
  }
  const bool has_any = std::isfinite(least_extreme) && least_extreme >= kLeastGap * ordinary_peak;
  return has_any && lead > 0 ? least_extreme : 0;
}

}  // namespace

Comparison::Comparison(const Tensor& got_tensor, const Tensor& reference_tensor)
    : reference(reference_tensor.to_vector<double>()) {
  if (got_tensor.shape() == reference_tensor.shape() && is_float(got_tensor.dtype())) {
    got = got_tensor.to_vector<double>();
  } else {
    got = reference;
    fault = "its shape or type";
  }
  double live_peak = 0;
  for (const double value : reference) {
    if (value > kHighestMask && std::isfinite(value))
      live_peak = std::max(live_peak, std::abs(value));
  }
  const double masked_below = has_masks(reference, live_peak) ? kHighestMask : -INFINITY;
  const double deep_enough = std::min(10 * kHighestMask, -10 * live_peak);
  for (size_t i = 0; i < reference.size(); ++i) {
    const double expected = reference[i];
    if (expected <= masked_below) {
      if (!(got[i] <= std::max(expected / 2, deep_enough)))
        fault = "a value that is no longer masked";
    } else if (std::isfinite(expected) && std::isfinite(got[i])) {
      continue;
    } else if (got[i] != expected && !(std::isnan(got[i]) && std::isnan(expected))) {
      fault = "a NaN or an infinity that the other side lacks";
    }
    reference[i] = NAN;
  }
  extremes_from = find_extremes(reference);
}

int64_t row_length(const Shape& shape) {
  for (int64_t axis = shape.size(); axis-- > (shape.size() > 1 ? 1 : 0);) {
    if (shape[axis] != 1) return shape[axis];
  }
  return 1;
}

std::vector<double> random_signs(int64_t count, Random& random) {
  std::vector<double> signs(count);
  uint64_t bits = 0;
  for (int64_t i = 0; i < count; ++i, bits >>= 1) {
    if (i % 64 == 0) bits = random();
    signs[i] = static_cast<double>(2 * (bits & 1)) - 1;
  }
  return signs;
}

}  // namespace narrowcast::analysis
