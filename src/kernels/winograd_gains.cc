// Which fp32 filters Winograd's method may run, and how much each of their input channels counts.
#include <algorithm>
#include <cmath>
#include <set>
#include <vector>

#include "base/arithmetic.h"
#include "kernels/winograd_tiling.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/winograd_gains.cc"
#include <hwy/foreach_target.h>

#include "kernels/tiles-inl.h"
#include "kernels/winograd_guard-inl.h"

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
  // [channel][lane]
  std::vector<float> channel_peaks;

  // The channel's largest weight, as a share of the filter's.
  float gain(int64_t i, int64_t channel) const {
    return channel_peaks[(channel * kLanes) + i] / peak[i];
  }

  // Training leaves dead filters, of which fp16 keeps at most a few of its least steps.
  bool has_underflowed(int64_t i) const {
    const float steps = peak[i] * 0x1p24F;
    return steps <= 32 && steps == std::floor(steps);
  }

  // `live` channels are read by any filter of the layer.
  bool is_sparse(int64_t i, float live, float taps) const {
    // A sum of one sign keeps its sign only if no term that should be zero is rounding noise.
    const bool has_gaps = weaker_sign[i] == 0 && nonzero[i] < live * taps;
    return has_gaps || 2 * channels_read[i] <= live || weakest_tap[i] < kNegligible * peak[i];
  }
};

// `weights` is [tap][channel][column], with `width` columns.
template <class Weight>
Filters survey(const Weight* weights, int64_t width, int64_t taps, int64_t channels) {
  Filters filters{};
  filters.channel_peaks.resize(channels * kLanes);
  VF tap_peaks[Layer::kMostTaps];
  std::fill_n(tap_peaks, taps, splat(0));
  VF high = splat(0);
  VF low = splat(0);
  VF channels_read = splat(0);
  VF nonzero = splat(0);
  const auto count = [](VF sizes)
                         HWY_ATTR { return hn::IfThenElseZero(hn::Gt(sizes, splat(0)), splat(1)); };
  for (int64_t channel = 0; channel < channels; ++channel) {
    VF channel_peak = splat(0);
    for (int64_t tap = 0; tap < taps; ++tap) {
      const VF w = load_as_float(weights + (((tap * channels) + channel) * width));
      high = hn::Max(high, w);
      low = hn::Min(low, w);
      tap_peaks[tap] = hn::Max(tap_peaks[tap], hn::Abs(w));
      channel_peak = hn::Max(channel_peak, hn::Abs(w));
      nonzero = hn::Add(nonzero, count(hn::Abs(w)));
    }
    channels_read = hn::Add(channels_read, count(channel_peak));
    store(channel_peak, &filters.channel_peaks[channel * kLanes]);
  }
  VF weakest_tap = tap_peaks[0];
  for (int64_t tap = 1; tap < taps; ++tap) weakest_tap = hn::Min(weakest_tap, tap_peaks[tap]);
  store(hn::Max(high, hn::Neg(low)), filters.peak);
  store(weakest_tap, filters.weakest_tap);
  store(hn::Min(high, hn::Neg(low)), filters.weaker_sign);
  store(channels_read, filters.channels_read);
  store(nonzero, filters.nonzero);
  return filters;
}

// One of the Filters.
struct Filter {
  const Filters* among;
  int64_t lane;
};

// As SkippingFilters takes them, each set of channels once.
std::vector<uint64_t> channels_of_skipping(std::span<const Filter> filters,
                                           std::span<const float> gains) {
  // Beside the other filters' gains. The guard's ratio of inputs multiplies it.
  constexpr float kSkipped = 0x1p-10F;
  std::set<std::vector<uint64_t>> distinct;
  std::vector<uint64_t> read(SkippingFilters::words_for(std::ssize(gains)));
  for (const auto& [among, lane] : filters) {
    std::ranges::fill(read, 0);
    bool skips = false;
    for (int64_t channel = 0; channel < std::ssize(gains); ++channel) {
      const bool reads = among->gain(lane, channel) >= kSkipped * gains[channel];
      read[channel / 64] |= static_cast<uint64_t>(reads) << (channel % 64);
      skips |= !reads;
    }
    if (skips) distinct.insert(read);
  }
  std::vector<uint64_t> bits;
  for (const auto& words : distinct) bits.insert(bits.end(), words.begin(), words.end());
  return bits;
}

}  // namespace

Tensor find_gains(const Panels& plain, int64_t channels, int64_t first_tap, int64_t taps) {
  std::vector<Filters> all;
  for (int64_t column = 0; column < plain.columns; column += kPanelWidth) {
    const int64_t width = round_up(std::min(kPanelWidth, plain.columns - column), kLanes);
    const std::byte* panel =
        plain.data + plain.offset_of(column) + (width * plain.column_bytes(first_tap * channels));
    visit_weight_type(plain.dtype, [&]<class Weight>() HWY_ATTR {
      for (int64_t i = 0; i < width; i += kLanes) {
        all.push_back(survey(reinterpret_cast<const Weight*>(panel) + i, width, taps, channels));
      }
    });
  }
  // A filter's errors follow its own size, so a small one counts as much as any.
  std::vector<Filter> filters;
  std::vector<float> gains(channels);
  for (int64_t column = 0; column < plain.columns; ++column) {
    const Filter filter{&all[column / kLanes], column % kLanes};
    if (filter.among->has_underflowed(filter.lane)) continue;
    filters.push_back(filter);
    for (int64_t channel = 0; channel < channels; ++channel)
      gains[channel] = std::max(gains[channel], filter.among->gain(filter.lane, channel));
  }
  const auto live = static_cast<float>(channels - std::ranges::count(gains, 0.0F));
  const auto is_sparse = [&](const Filter& filter) {
    return filter.among->is_sparse(filter.lane, live, static_cast<float>(taps));
  };
  if (live == 0 || std::ranges::any_of(filters, is_sparse)) return {};
  const std::vector<uint64_t> bits = channels_of_skipping(filters, gains);
  if (!bits.empty() && channels > SkippingFilters::kMostChannels) return {};
  SkippingFilters::append(bits, gains);
  return Tensor::of({std::ssize(gains)}, gains);
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "kernels/dispatch.h"

namespace narrowcast::kernels {

HWY_EXPORT(find_gains);

Tensor winograd_gains(const Panels& plain, int64_t channels, int64_t first_tap, int64_t taps) {
  return NARROWCAST_DISPATCH(find_gains)(plain, channels, first_tap, taps);
}

}  // namespace narrowcast::kernels
#endif
