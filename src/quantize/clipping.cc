#include "quantize/clipping.h"

#include <cmath>

namespace narrowcast::quantize {

Quantization clipped_map(std::span<const double> histogram, const analysis::Statistics& range,
                         const Codec& codec) {
  const double width = (range.high - range.low) / static_cast<double>(histogram.size());
  const auto error_of = [&](double low, double high) {
    // Extremes carry more of a result than their share of the squared error suggests.
    constexpr double kClippingWeight = 4;
    const double rounding = std::pow((high - low) / codec.steps(), 2) / 12;
    double error = 0;
    double value = range.low + (width / 2);
    for (const double count : histogram) {
      const double clipped = value - std::clamp(value, low, high);
      error += count * (rounding + (kClippingWeight * clipped * clipped));
      value += width;
    }
    return error;
  };
  double low = range.low;
  double high = range.high;
  for (double* end : {&high, &low}) {
    const double whole = *end;
    std::pair best{error_of(low, high), whole};
    for (int step = 1; step < 40; ++step) {
      *end = whole * std::pow(0.93, step);
      best = std::min(best, {error_of(low, high), *end});
    }
    *end = best.second;
  }
  return codec.map_for(static_cast<float>(low), static_cast<float>(high));
}

}  // namespace narrowcast::quantize
