#pragma once

#include <algorithm>
#include <cstdint>

// Without a dot-product instruction, x86 multiplies uint8 by int8 into sums of 16 bits. Widening a
// sum takes as long as making it, so the product kernel adds four products first where the weights
// show that they cannot overflow. Those are two neighbours and the two that lie four further on.
namespace narrowcast {

/// The most that the weights of one sign may add up to in a short sum: 32,767 / 255.
inline constexpr int kHeaviestShortSum = 128;
/// A run of so many weights holds two short sums, which start at its first and its third.
inline constexpr int64_t kShortSumRun = 8;
inline constexpr int64_t kShortSumPlaces[] = {0, 1, 4, 5};

/// What the weights of the heavier sign add up to in the sum that starts at `first`. Consecutive
/// inputs' weights lie `stride` apart.
template <class Weight>
auto weight_of_short_sum(const Weight* first, int64_t stride = 1) {
  decltype(+*first) above = 0;
  decltype(+*first) all = 0;
  for (const int64_t place : kShortSumPlaces) {
    above += std::max<Weight>(first[place * stride], 0);
    all += first[place * stride];
  }
  return std::max(above, above - all);
}

}  // namespace narrowcast
