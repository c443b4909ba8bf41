#include "language/largest.h"

#include <algorithm>
#include <cmath>
#include <functional>

namespace narrowcast::language {

// The scores are folded into a few groups, in a loop that vectorises. If `count` groups reach a
// threshold, so do as many scores, and only those groups need be searched.
Tokens find_largest(std::span<const float> scores, int64_t count) {
  constexpr int64_t kFewestGroups = 256;
  const int64_t size = std::ssize(scores);
  const int64_t groups = std::min(size, std::max(kFewestGroups, 6 * count));
  std::vector<float> peaks(groups, -INFINITY);
  for (int64_t first = 0; first < size; first += groups) {
    const float* __restrict from = scores.data() + first;
    float* __restrict peak = peaks.data();
    for (int64_t i = 0, end = std::min(groups, size - first); i < end; ++i)
      peak[i] = from[i] > peak[i] ? from[i] : peak[i];
  }
  std::vector<float> ranked = peaks;
  const auto last = ranked.begin() + std::min(count, groups) - 1;
  std::ranges::nth_element(ranked, last, std::greater{});
  const float threshold = *last;
  Tokens places;
  for (int64_t group = 0; group < groups; ++group) {
    if (peaks[group] < threshold) continue;
    for (int64_t i = group; i < size; i += groups) {
      if (scores[i] >= threshold) places.push_back(static_cast<Token>(i));
    }
  }
  return places;
}

}  // namespace narrowcast::language
