// Which fp32 filters Winograd's method may run, and how much each of their input channels counts.
#include <algorithm>
#include <cmath>
#include <vector>

#include "base/arithmetic.h"
#include "kernels/winograd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/winograd_gains.cc"
#include <hwy/foreach_target.h>

#include "kernels/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {
namespace {

// A weight that is this much smaller than another counts for nothing beside it.
constexpr float kNegligible = 0x1p-12F;

// Of as many filters as a vector has lanes.
struct Filters {
  float peak[kLanes];
  float weakest_tap[kLanes];
  // The largest magnitude of whichever sign has the smaller one.
  float weaker_sign[kLanes];
  float channels_read[kLanes];
  float nonzero[kLanes];

  // `live` channels are read by any filter of the layer.
  bool is_sparse(int64_t i, float live, float taps) const {
    // A sum of one sign keeps its sign only if no term that should be zero is rounding noise.
    const bool has_gaps = weaker_sign[i] == 0 && nonzero[i] < live * taps;
    return has_gaps || 2 * channels_read[i] <= live || weakest_tap[i] < kNegligible * peak[i];
  }
};

// `weights` is [tap][channel][column], with `width` columns. Raises `gains` to their magnitudes.
template <class Weight>
Filters survey(const Weight* weights, int64_t width, int64_t taps, std::span<float> gains) {
  constexpr int64_t kMostTaps = 9;
  VF tap_peaks[kMostTaps];
  std::fill_n(tap_peaks, taps, splat(0));
  VF high = splat(0);
  VF low = splat(0);
  VF channels_read = splat(0);
  VF nonzero = splat(0);
  const auto count = [](VF sizes)
                         HWY_ATTR { return hn::IfThenElseZero(hn::Gt(sizes, splat(0)), splat(1)); };
  for (int64_t channel = 0; channel < std::ssize(gains); ++channel) {
    VF channel_peak = splat(0);
    for (int64_t tap = 0; tap < taps; ++tap) {
      const VF w = load_as_float(weights + (((tap * std::ssize(gains)) + channel) * width));
      high = hn::Max(high, w);
      low = hn::Min(low, w);
      tap_peaks[tap] = hn::Max(tap_peaks[tap], hn::Abs(w));
      channel_peak = hn::Max(channel_peak, hn::Abs(w));
      nonzero = hn::Add(nonzero, count(hn::Abs(w)));
    }
    channels_read = hn::Add(channels_read, count(channel_peak));
    gains[channel] = std::max(gains[channel], hn::ReduceMax(kF, channel_peak));
  }
  VF weakest_tap = tap_peaks[0];
  for (int64_t tap = 1; tap < taps; ++tap) weakest_tap = hn::Min(weakest_tap, tap_peaks[tap]);
  Filters filters{};
  store(hn::Max(high, hn::Neg(low)), filters.peak);
  store(weakest_tap, filters.weakest_tap);
  store(hn::Min(high, hn::Neg(low)), filters.weaker_sign);
  store(channels_read, filters.channels_read);
  store(nonzero, filters.nonzero);
  return filters;
}

}  // namespace

Tensor find_gains(const Panels& plain, int64_t taps) {
  std::vector<float> gains(plain.steps() / taps);
  std::vector<Filters> all;
  for (int64_t column = 0; column < plain.columns; column += kPanelWidth) {
    const std::byte* panel = plain.data + (column * plain.column_bytes(plain.steps()));
    const int64_t width = round_up(std::min(kPanelWidth, plain.columns - column), kLanes);
    visit_weight_type(plain.dtype, [&]<class Weight>() HWY_ATTR {
      for (int64_t i = 0; i < width; i += kLanes) {
        all.push_back(survey(reinterpret_cast<const Weight*>(panel) + i, width, taps, gains));
      }
    });
  }
  const float peak = std::ranges::max(gains);
  const auto live = static_cast<float>(std::ssize(gains) - std::ranges::count(gains, 0.0F));
  for (int64_t column = 0; column < plain.columns; ++column) {
    const Filters& filters = all[column / kLanes];
    // Training leaves dead filters, of which narrow storage keeps only a few weights.
    const bool is_dead = filters.peak[column % kLanes] <= kNegligible * peak;
    if (!is_dead && filters.is_sparse(column % kLanes, live, static_cast<float>(taps))) return {};
  }
  for (float& gain : gains) gain = peak > 0 ? gain / peak : 0;
  return Tensor::of({std::ssize(gains)}, gains);
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace narrowcast::kernels {

HWY_EXPORT(find_gains);

Tensor winograd_gains(const Panels& plain, int64_t taps) {
  return HWY_DYNAMIC_DISPATCH(find_gains)(plain, taps);
}

}  // namespace narrowcast::kernels
#endif
