#pragma once

#include <span>
#include <vector>

#include "base/thread_pool.h"
#include "narrowcast/tensor.h"

// Operators that make each output pixel from a few input pixels, alike in every channel.
namespace narrowcast::reference {

struct Tap {
  int64_t pixel;
  double weight;
};
using Taps = std::vector<Tap>;

/// The weight of a pixel at `distance` in cubic convolution, whose slope at 1 is `a`.
double cubic_weight(double distance, double a);

/// Replaces the first `count` of `taps` by their products with each of `inner`, which lie along a
/// further axis of `length` pixels. Returns the number of products.
inline size_t multiply_taps(Taps& taps, size_t count, std::span<const Tap> inner, int64_t length) {
  const size_t products = count * inner.size();
  if (taps.size() < products) taps.resize(products);
  for (Tap* end = taps.data() + products; count-- > 0;) {
    const int64_t start = taps[count].pixel * length;
    const double share = taps[count].weight;
    Tap* product = end -= inner.size();
    for (const auto& [pixel, weight] : inner) *product++ = {start + pixel, share * weight};
  }
  return products;
}

/// Sets `channels` results to the weighted sum of pixels that are `channels` elements each.
template <class T>
void mix(const T* pixels, int64_t channels, std::span<const Tap> taps, T* results) {
  constexpr int64_t kBlock = 16;
  int64_t first = 0;
  for (; first + kBlock <= channels; first += kBlock) {
    std::array<T, kBlock> sums{};
    for (const auto& [pixel, weight] : taps) {
      const T* block = pixels + (pixel * channels) + first;
#pragma GCC unroll kBlock
      for (int64_t i = 0; i < kBlock; ++i) sums[i] += static_cast<T>(weight) * block[i];
    }
    std::ranges::copy(sums, results + first);
  }
  for (; first < channels; ++first) {
    T sum = 0;
    for (const auto& [pixel, weight] : taps) {
      sum += static_cast<T>(weight) * pixels[(pixel * channels) + first];
    }
    results[first] = sum;
  }
}

/// How a batch of images becomes another. Pixels are numbered through the whole batch.
struct Interpolation {
  /// The taps of an output pixel, made in `room`, which is never empty and lasts from one pixel to
  /// the next. With none, the pixel is zero.
  FunctionRef<std::span<const Tap>(int64_t pixel, Taps& room)> find_taps;
  /// Whether a result is the largest of its weighted taps, and not their sum.
  bool takes_largest = false;

  /// The result is channels-last.
  Tensor apply(const Tensor& x, const Shape& shape, ThreadPool& pool) const;
  Tensor adjoint(const Tensor& x, const Tensor& of_result) const;
};

}  // namespace narrowcast::reference
