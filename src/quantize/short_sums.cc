#include "quantize/short_sums.h"

#include "formats/short_sums.h"

namespace narrowcast::quantize {
namespace {

// Calls `visit(channel, first weight)` for each sum. Its inputs' weights lie `taps` apart.
template <class Weight, class Visit>
void for_each_short_sum(const Tensor& weights, int64_t taps, const Visit& visit) {
  const int64_t depth = weights.shape()[1];
  for (int64_t channel = 0; channel < weights.shape()[0]; ++channel) {
    Weight* const row = weights.mutable_data<Weight>() + (channel * depth);
    for (Weight* run = row; run != row + depth; run += kShortSumRun * taps) {
      for (int64_t tap = 0; tap < taps; ++tap) {
        visit(channel, run + tap);
        visit(channel, run + tap + (2 * taps));
      }
    }
  }
}

// Calls `visit(channel, one weight, the other)`. With no sure pairs, each is paired with itself.
template <class Weight, class Visit>
void for_each_pair(const Tensor& weights, int64_t taps, const Visit& visit) {
  const int64_t depth = weights.shape()[1];
  const int64_t apart = depth % (2 * taps) == 0 ? taps : 0;
  for (int64_t channel = 0; channel < weights.shape()[0]; ++channel) {
    Weight* const row = weights.mutable_data<Weight>() + (channel * depth);
    for (int64_t i = 0; i < depth; ++i) {
      if (apart == 0 || i / taps % 2 == 0) visit(channel, row[i], row[i + apart]);
    }
  }
}

}  // namespace

std::vector<float> scales_for_short_sums(const Tensor& weights, int64_t taps) {
  std::vector<float> scales(weights.shape()[0]);
  for_each_short_sum<float>(weights, taps, [&](int64_t channel, const float* first) {
    scales[channel] = std::max(scales[channel], weight_of_short_sum(first, taps));
  });
  for (float& scale : scales) scale /= kHeaviestShortSum - 1;
  return scales;
}

void shorten_sums(const Tensor& codes, int64_t taps) {
  for_each_short_sum<int8_t>(codes, taps, [&](int64_t, int8_t* first) {
    for (size_t turn = 0; weight_of_short_sum(first, taps) > kHeaviestShortSum; ++turn) {
      int total = 0;
      for (const int64_t place : kShortSumPlaces) total += first[place * taps];
      int8_t& code = first[kShortSumPlaces[turn % std::size(kShortSumPlaces)] * taps];
      if (code * total > 0) code = static_cast<int8_t>(code - (total > 0 ? 1 : -1));
    }
  });
}

std::vector<float> scales_for_light_pairs(const Tensor& weights, int64_t taps) {
  std::vector<float> scales(weights.shape()[0]);
  for_each_pair<float>(weights, taps, [&](int64_t channel, float a, float b) {
    scales[channel] = std::max(scales[channel], std::abs(a + b) / (kHeaviestShortSum - 1));
  });
  return scales;
}

void lighten_pairs(const Tensor& codes, int64_t taps) {
  for_each_pair<int8_t>(codes, taps, [](int64_t, int8_t& a, int8_t& b) {
    while (std::abs(a + b) > kHeaviestShortSum) {
      int8_t& larger = std::abs(a) > std::abs(b) ? a : b;
      larger = static_cast<int8_t>(larger - (larger > 0 ? 1 : -1));
    }
  });
}

}  // namespace narrowcast::quantize
