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
// and within a score's size of a round number or of another like it. A large debt does not.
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
  const double tolerance = 2 * live_peak;
  for (size_t i = 0; i < depths.size(); ++i) {
    const bool repeats = (i > 0 && depths[i] - depths[i - 1] <= tolerance) ||
                         (i + 1 < depths.size() && depths[i + 1] - depths[i] <= tolerance);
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
  const double stays_masked_below = std::min(kHighestMask, -10 * live_peak);
  for (size_t i = 0; i < reference.size(); ++i) {
    const double expected = reference[i];
    if (expected <= masked_below) {
      if (!(got[i] <= stays_masked_below)) fault = "a value that is no longer masked";
    } else if (std::isfinite(expected) && std::isfinite(got[i])) {
      continue;
    } else if (got[i] != expected && !(std::isnan(got[i]) && std::isnan(expected))) {
      fault = "a NaN or an infinity that the other side lacks";
    }
    reference[i] = NAN;
  }
}

int64_t row_length(const Shape& shape) {
  for (int64_t axis = shape.size(); axis-- > 0;) {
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
