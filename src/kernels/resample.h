#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/thread_pool.h"
#include "narrowcast/tensor.h"

// Resizing and pooling, which treat one axis after another.
namespace narrowcast::kernels {

/// How each place along one axis of a result is made from a few places of the input.
class AxisFilter {
 public:
  struct Tap {
    int64_t source;
    float weight;
  };

  /// `add_taps` gives each of the `places` at least one tap and at most `most_taps`. The axis of
  /// the `input` is under 2^31 long.
  AxisFilter(int64_t input, int64_t places, int64_t most_taps,
             FunctionRef<void(int64_t place, std::vector<Tap>&)> add_taps);

  int64_t input_length;
  int64_t length;
  /// Each place is given the most that any may have.
  int64_t taps;
  /// By place and tap.
  std::vector<int32_t> sources;
  std::vector<float> weights;

  /// The same for an axis whose elements lie side by side, by vector of places, tap and lane. Each
  /// source counts from that tap's start, and lies within `span` vectors of it. That is zero for a
  /// line shorter than one.
  struct Lanes {
    std::vector<int32_t> starts;
    std::vector<int32_t> sources;
    std::vector<float> weights;
    int span = 1;
  } lanes;
};

enum class Mixing : uint8_t { kWeightedSum, kMaximum, kCopy };

/// `x` is fp32, and `filters` are by axis. The result is laid out like `x`. Lines are mixed along
/// the outer axes first, and so go by while they are in the cache.
Tensor resample(const Tensor& x, std::span<const std::optional<AxisFilter>> filters, Mixing mixing,
                ThreadPool& pool);

}  // namespace narrowcast::kernels
