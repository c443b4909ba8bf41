#pragma once

#include <functional>

#include "base/arithmetic.h"
#include "kernels/winograd.h"

namespace narrowcast::kernels {

/// How a scheme's tiles cover the results along one axis of an image, and its layers the taps.
struct TileAxis {
  int64_t input = 1;
  int64_t before = 0;
  int64_t output = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t taps = 1;
  /// Interpolation points in a tile. There is one along an axis that is not transformed.
  int64_t points = 1;
  /// They lie a dilation apart, so that as many tiles interleave.
  int64_t results = 1;

  int64_t tiles() const {
    return results == 1 ? output : divide_up(output, results * dilation) * dilation;
  }
  int64_t first_result(int64_t tile) const {
    return dilation == 1 ? tile * results : (tile * results) - (tile % dilation * (results - 1));
  }
  /// How many of the results of the tile that starts at `first` exist.
  int64_t results_from(int64_t first) const {
    const int64_t left = std::max<int64_t>(output - first, 0);
    return left >= results * dilation ? results : divide_up(left, dilation);
  }
  int64_t layer_taps() const { return points + 1 - results; }
  int64_t layers() const { return divide_up(taps, layer_taps()); }
};

/// An index for each axis of a Tiling.
using Triple = std::array<int64_t, 3>;

/// A part of a kernel, whose taps follow one another in the weights.
struct Layer {
  static constexpr int64_t kMostTaps = 9;

  Triple first_taps;
  /// The same among all of the kernel's.
  int64_t first_tap;
  /// What part of each weight is this layer's. The last layer of an axis may overlap the one
  /// before, and each then takes half. Taps of zero would hide a faint window from the guard.
  std::array<float, kMostTaps> shares;
};

/// An image of fewer than three axes gets more in front, each with a size of one.
struct Tiling {
  /// The scheme must suit the window.
  Tiling(Winograd scheme, const Window& window);

  template <class Member>
  Triple each(Member member) const {
    return {std::invoke(member, axes[0]), std::invoke(member, axes[1]),
            std::invoke(member, axes[2])};
  }
  /// Over all axes.
  template <class Member>
  int64_t all(Member member) const {
    const Triple counts = each(member);
    return counts[0] * counts[1] * counts[2];
  }
  std::vector<Layer> layers() const;

  std::array<TileAxis, 3> axes;
};

/// One layer's entry of WinogradWeights::gains, from weights in floats that have `channels` inputs.
/// Absent if a filter is sparse there.
Tensor winograd_gains(const Panels& plain, int64_t channels, int64_t first_tap, int64_t taps);

}  // namespace narrowcast::kernels
