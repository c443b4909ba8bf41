// Finds the results that Winograd's rounding errors would spoil. Those errors are in proportion to
// the largest input of a whole tile, where a direct sum's follow only its own window.
#if defined(NARROWCAST_WINOGRAD_GUARD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef NARROWCAST_WINOGRAD_GUARD_INL_H
#undef NARROWCAST_WINOGRAD_GUARD_INL_H
#else
#define NARROWCAST_WINOGRAD_GUARD_INL_H
#endif

#include <algorithm>
#include <cstring>
#include <span>
#include <vector>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {

/// What follows the gains in their tensor: a count, and for each filter that skips some channels
/// a bit for each that it reads. To such a filter a window is blank if those channels are.
class SkippingFilters {
 public:
  static constexpr int64_t kMostWords = 32;
  static constexpr int64_t kMostChannels = 64 * kMostWords;

  static int64_t words_for(int64_t channels) { return (channels + 63) / 64; }

  /// `bits` has words_for() the channels for each filter.
  static void append(std::span<const uint64_t> bits, std::vector<float>& gains) {
    const int64_t channels = std::ssize(gains);
    const int64_t count = std::ssize(bits) / words_for(channels);
    gains.push_back(static_cast<float>(count));
    gains.resize(gains.size() + (bits.size_bytes() / sizeof(float)));
    if (count > 0) std::memcpy(&gains[channels + 1], bits.data(), bits.size_bytes());
  }

  SkippingFilters(const float* gains, int64_t channels)
      : count_(static_cast<int64_t>(gains[channels])),
        words_(words_for(channels)),
        bits_(gains + channels + 1) {}

  bool empty() const { return count_ == 0; }

  bool each_reads_any_of(const uint64_t* channels) const {
    for (int64_t filter = 0; filter < count_; ++filter) {
      uint64_t common = 0;
      for (int64_t word = 0; word < words_ && common == 0; ++word) {
        std::memcpy(&common, bits_ + (2 * ((filter * words_) + word)), sizeof(common));
        common &= channels[word];
      }
      if (common == 0) return false;
    }
    return true;
  }

 private:
  int64_t count_;
  int64_t words_;
  const float* bits_;
};

/// For the tiles of one TileTransform. An input counts as its magnitude times its channel's gain.
template <class Down, class Across>
class TileGuard {
 public:
  /// A bit for each result, in row-major order, whose window holds only inputs that are far smaller
  /// than the tile's largest, by `ratio` or more, in the channels that some filter reads.
  static uint32_t unsafe_results(const void* const* pixels, int64_t channels, const float* gains,
                                 float ratio) {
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
    const float least = std::max(peak / ratio, kLeastInput);
    if (const SkippingFilters filters(gains, channels); !filters.empty())
      return windows_skipped(filters, kMiddle, least, pixels, channels, gains);
    bool is_safe = true;
#pragma GCC unroll 4
    for (const VF& pixel : middle) is_safe &= !hn::AllFalse(kF, hn::Ge(pixel, splat(least)));
    return is_safe ? 0 : windows_below(least, pixels, channels, gains);
  }

 private:
  static constexpr int kPoints = Down::kPoints * Across::kPoints;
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

  /// The same for filters that skip channels, which is never fewer.
  static HWY_NOINLINE uint32_t windows_skipped(const SkippingFilters& filters,
                                               std::span<const int> middle, float least,
                                               const void* const* pixels, int64_t channels,
                                               const float* gains) {
    const int64_t words = SkippingFilters::words_for(channels);
    uint64_t large[kPoints][SkippingFilters::kMostWords];
    const auto find_large = [&](int i) HWY_ATTR {
      std::fill_n(large[i], words, 0);
      for_each_vector(channels, [&](int64_t c, auto lanes) HWY_ATTR {
        const VF x = hn::Mul(magnitudes(pixels[i], c, lanes), load(gains + c, lanes));
        uint64_t bits = 0;
        hn::StoreMaskBits(kF, hn::Ge(x, splat(least)), reinterpret_cast<uint8_t*>(&bits));
        large[i][c / 64] |= bits << (c % 64);
      });
    };
    bool is_safe = true;
    for (const int i : middle) {
      find_large(i);
      is_safe = is_safe && filters.each_reads_any_of(large[i]);
    }
    if (is_safe) return 0;
    for (int i = 0; i < kPoints; ++i) find_large(i);
    uint32_t below = 0;
    for (int i = 0; i < Down::kResults * Across::kResults; ++i) {
      uint64_t window[SkippingFilters::kMostWords] = {};
      for (int tap = 0; tap < Down::kTaps * Across::kTaps; ++tap) {
        const uint64_t* pixel = large[point((i / Across::kResults) + (tap / Across::kTaps),
                                            (i % Across::kResults) + (tap % Across::kTaps))];
        for (int64_t word = 0; word < words; ++word) window[word] |= pixel[word];
      }
      if (!filters.each_reads_any_of(window)) below |= 1U << i;
    }
    return below;
  }
};

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
