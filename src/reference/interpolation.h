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

/// Appends the taps that combine each of `outer` with each of `inner`, which are along a further
/// axis of `length` pixels.
void append_products(std::span<const Tap> outer, std::span<const Tap> inner, int64_t length,
                     Taps& products);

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
  /// Room for find_taps to work in, which lasts from one pixel to the next.
  struct Scratch {
    Taps first;
    Taps second;
  };

  /// Appends the taps of an output pixel to an empty list. With none, the pixel is zero.
  FunctionRef<void(int64_t pixel, Taps& taps, Scratch& scratch)> find_taps;
  /// Whether a result is the largest of its weighted taps, and not their sum.
  bool takes_largest = false;

  /// The result is channels-last.
  Tensor apply(const Tensor& x, const Shape& shape, ThreadPool& pool) const;
  Tensor adjoint(const Tensor& x, const Tensor& of_result) const;
};

}  // namespace narrowcast::reference
