// Finds the results that Winograd's rounding errors would spoil. Those errors are in proportion to
// the largest input of a whole tile, where a direct sum's follow only its own window.
#if defined(NARROWCAST_WINOGRAD_GUARD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef NARROWCAST_WINOGRAD_GUARD_INL_H
#undef NARROWCAST_WINOGRAD_GUARD_INL_H
#else
#define NARROWCAST_WINOGRAD_GUARD_INL_H
#endif

#include <algorithm>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {

/// For the tiles of one TileTransform. An input counts as its magnitude times its channel's gain.
template <class Down, class Across>
class TileGuard {
 public:
  /// A bit for each result, in row-major order, whose window holds only inputs that are far smaller
  /// than the tile's largest.
  static uint32_t unsafe_results(const void* const* pixels, int64_t channels, const float* gains) {
    // Every window holds one of these pixels, so they settle nearly every tile.
    constexpr int kMiddle[] = {point(Down::kTaps - 1, Across::kTaps - 1),
                               point(Down::kTaps - 1, Across::kResults - 1),
                               point(Down::kResults - 1, Across::kTaps - 1),
                               point(Down::kResults - 1, Across::kResults - 1)};
    VF tile = splat(0);
    VF middle[4] = {splat(0), splat(0), splat(0), splat(0)};
    for_each_vector(channels, [&](int64_t c, auto lanes) HWY_ATTR __attribute__((always_inline)) {
      VF peaks[4] = {splat(0), splat(0), splat(0), splat(0)};
#pragma GCC unroll 36
      for (int i = 0; i < kPoints; ++i) {
        peaks[i % 4] = hn::Max(peaks[i % 4], magnitudes(pixels[i], c, lanes));
      }
      const VF gain = load(gains + c, lanes);
      const VF peak = hn::Max(hn::Max(peaks[0], peaks[1]), hn::Max(peaks[2], peaks[3]));
      tile = hn::Max(tile, hn::Mul(peak, gain));
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        middle[i] = hn::Max(middle[i], hn::Mul(magnitudes(pixels[kMiddle[i]], c, lanes), gain));
      }
    });
    const float peak = hn::ReduceMax(kF, tile);
    if (peak == 0) return 0;
    const float least = std::max(peak / kWidestRatio, kLeastInput);
    bool is_safe = true;
#pragma GCC unroll 4
    for (const VF& pixel : middle) is_safe &= !hn::AllFalse(kF, hn::Ge(pixel, splat(least)));
    return is_safe ? 0 : windows_below(least, pixels, channels, gains);
  }

 private:
  static constexpr int kPoints = Down::kPoints * Across::kPoints;
  /// Of a tile's largest input to a window's.
  static constexpr float kWidestRatio = 32;
  /// Below this the terms may be subnormal, and their errors no longer shrink with them.
  static constexpr float kLeastInput = 1e-30F;

  static constexpr int point(int y, int x) { return (y * Across::kPoints) + x; }

  static HWY_INLINE VF magnitudes(const void* pixel, int64_t c, auto lanes) {
    return hn::Abs(load(static_cast<const float*>(pixel) + c, lanes));
  }

  static HWY_NOINLINE uint32_t windows_below(float least, const void* const* pixels,
                                             int64_t channels, const float* gains) {
    uint64_t large = 0;
    for (int i = 0; i < kPoints; ++i) {
      for (int64_t c = 0; c < channels; c += kLanes) {
        const int64_t lanes = std::min(kLanes, channels - c);
        const VF x = hn::Mul(magnitudes(pixels[i], c, lanes), load(gains + c, lanes));
        if (hn::AllFalse(kF, hn::Ge(x, splat(least)))) continue;
        large |= uint64_t{1} << i;
        break;
      }
    }
    uint64_t window = 0;
    for (int y = 0; y < Down::kTaps; ++y) {
      window |= ((uint64_t{1} << Across::kTaps) - 1) << point(y, 0);
    }
    uint32_t below = 0;
    for (int i = 0; i < Down::kResults * Across::kResults; ++i) {
      const int corner = point(i / Across::kResults, i % Across::kResults);
      if (((large >> corner) & window) == 0) below |= 1U << i;
    }
    return below;
  }
};

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
