#include "kernels/resample.h"

#include "kernels/matrices.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/resample.cc"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.h"

#ifndef NARROWCAST_RESAMPLE_ONCE
#define NARROWCAST_RESAMPLE_ONCE
namespace narrowcast::kernels {

constexpr int kLinesTogether = 4;

// An axis of the tensor, from the first that is filtered to the last.
struct ResampledAxis {
  // Null for one that stays as it is.
  const AxisFilter* filter;
  int64_t length;
  // The elements after it, in the input and in the result.
  int64_t input_inner;
  int64_t inner;
};

}  // namespace narrowcast::kernels
#endif

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {
namespace {

template <Mixing How>
HWY_INLINE VF mixed(VF so_far, VF x, VF weight, bool is_first) {
  if constexpr (How == Mixing::kWeightedSum)
    return is_first ? hn::Mul(x, weight) : hn::MulAdd(x, weight, so_far);
  return is_first ? x : maximum(so_far, x);
}

// One place's line, from whole lines of the input.
template <Mixing How>
HWY_INLINE void mix_lines(const float* from, int64_t size, const int32_t* sources,
                          const float* weights, int64_t taps, float* to) {
  const auto mix = [=]<int Vectors>(int64_t at, auto lanes) HWY_ATTR
      __attribute__((always_inline)) {
        VF sums[Vectors];
        const auto take = [&](int64_t tap, bool is_first) HWY_ATTR __attribute__((always_inline)) {
          const float* line = from + (sources[tap] * size) + at;
#pragma GCC unroll 4
          for (int v = 0; v < Vectors; ++v) {
            const VF x = load(line + (v * kLanes), lanes);
            sums[v] = mixed<How>(is_first ? x : sums[v], x, splat(weights[tap]), is_first);
          }
        };
        take(0, true);
        for (int64_t tap = 1; tap < taps; ++tap) take(tap, false);
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v) store(sums[v], to + at + (v * kLanes), lanes);
      };
  // The last vectors overlap those before them.
  if (size >= 4 * kLanes) {
    for (int64_t at = 0; at < size; at += 4 * kLanes)
      mix.template operator()<4>(std::min(at, size - (4 * kLanes)), Whole{});
  } else if (size >= kLanes) {
    for (int64_t at = 0; at < size; at += kLanes)
      mix.template operator()<1>(std::min(at, size - kLanes), Whole{});
  } else {
    mix.template operator()<1>(0, size);
  }
}

// Several lines share the loads of their sources and weights.
template <Mixing How, int Span, int Lines>
HWY_INLINE void mix_lanes(const float* from, const AxisFilter& filter, float* to) {
  const int32_t* starts = filter.lanes.starts.data();
  const int32_t* sources = filter.lanes.sources.data();
  const float* weights = filter.lanes.weights.data();
  const int64_t taps = filter.taps;
  const int64_t length = filter.length;
  const int64_t input_length = filter.input_length;
  const int64_t second = std::min(kLanes, input_length - kLanes);
  VF sums[Lines];
  const auto take = [&](bool is_first) HWY_ATTR __attribute__((always_inline)) {
    const float* near = from + *starts++;
    const VI lanes = load(std::exchange(sources, sources + kLanes));
    const VF weight = load(std::exchange(weights, weights + kLanes));
#pragma GCC unroll 4
    for (int line = 0; line < Lines; ++line) {
      const float* own = near + (line * input_length);
      VF x;
      if constexpr (Span == 0) {
        x = hn::TableLookupLanes(load(own, input_length), hn::IndicesFromVec(kF, lanes));
      } else if constexpr (Span == 1) {
        x = hn::TableLookupLanes(load(own), hn::IndicesFromVec(kF, lanes));
      } else if constexpr (Span == 2) {
        x = hn::TwoTablesLookupLanes(kF, load(own), load(own + second),
                                     hn::IndicesFromVec(kF, lanes));
      } else {
        x = hn::GatherIndex(kF, own, lanes);
      }
      sums[line] = mixed<How>(is_first ? x : sums[line], x, weight, is_first);
    }
  };
  for (int64_t at = 0; at < length; at += kLanes) {
    take(true);
    for (int64_t tap = 1; tap < taps; ++tap) take(false);
#pragma GCC unroll 4
    for (int line = 0; line < Lines; ++line) {
      if (length >= kLanes) {
        store(sums[line], to + (line * length) + std::min(at, length - kLanes));
      } else {
        store(sums[line], to + (line * length), length);
      }
    }
  }
}

template <Mixing How, int Lines>
HWY_INLINE void mix_lanes(const float* from, const AxisFilter& filter, float* to) {
  if (filter.lanes.span == 0) return mix_lanes<How, 0, Lines>(from, filter, to);
  if (filter.lanes.span == 1) return mix_lanes<How, 1, Lines>(from, filter, to);
  if (filter.lanes.span == 2) return mix_lanes<How, 2, Lines>(from, filter, to);
  mix_lanes<How, 3, Lines>(from, filter, to);
}

// Places `first` to `end` - 1 of the first of `axes`. `scratch` has room for a few lines of each.
template <Mixing How>
void resample_from(std::span<const ResampledAxis> axes, const float* from, float* to, int64_t first,
                   int64_t end, float* scratch) {
  const ResampledAxis& axis = axes[0];
  const AxisFilter* filter = axis.filter;
  const bool is_last = axes.size() == 1;
  const AxisFilter* lanes = axes.size() == 2 && axes[1].inner == 1 ? axes[1].filter : nullptr;
  const int64_t taps = filter ? filter->taps : 1;
  const auto mix = [&](int64_t place, float* mixture) HWY_ATTR __attribute__((always_inline)) {
    mix_lines<How>(from, axis.input_inner, &filter->sources[place * taps],
                   &filter->weights[place * taps], taps, mixture);
  };
  for (; How != Mixing::kCopy && lanes && first + kLinesTogether <= end; first += kLinesTogether) {
    for (int64_t i = 0; filter && i < kLinesTogether; ++i)
      mix(first + i, scratch + (i * axis.input_inner));
    mix_lanes<How, kLinesTogether>(filter ? scratch : from + (first * axis.input_inner), *lanes,
                                   to + (first * axis.inner));
  }
  for (int64_t place = first; place < end; ++place) {
    float* result = to + (place * axis.inner);
    const float* line =
        from + ((filter ? filter->sources[place * taps] : place) * axis.input_inner);
    if (filter && (How != Mixing::kCopy || is_last)) {
      float* mixture = is_last ? result : scratch;
      mix(place, mixture);
      line = mixture;
    } else if (filter && place > first && filter->sources[place] == filter->sources[place - 1]) {
      std::copy_n(result - axis.inner, axis.inner, result);
      continue;
    }
    if (lanes) {
      mix_lanes<How, 1>(line, *lanes, result);
    } else if (!is_last) {
      resample_from<How>(axes.subspan(1), line, result, 0, axes[1].length,
                         scratch + axis.input_inner);
    }
  }
}

}  // namespace

void resample_places(Mixing mixing, std::span<const ResampledAxis> axes, const float* from,
                     float* to, int64_t first, int64_t end, float* scratch) {
  const auto run = mixing == Mixing::kCopy      ? resample_from<Mixing::kCopy>
                   : mixing == Mixing::kMaximum ? resample_from<Mixing::kMaximum>
                                                : resample_from<Mixing::kWeightedSum>;
  run(axes, from, to, first, end, scratch);
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "kernels/dispatch.h"

namespace narrowcast::kernels {

HWY_EXPORT(resample_places);

namespace {

AxisFilter::Lanes in_lanes(const AxisFilter& filter) {
  const int64_t width = panel_size().lanes;
  AxisFilter::Lanes lanes;
  lanes.sources.resize(divide_up(filter.length, width) * width * filter.taps);
  lanes.weights.resize(lanes.sources.size());
  int64_t next = 0;
  for (int64_t at = 0; at < filter.length; at += width) {
    const int64_t first = std::max<int64_t>(std::min(at, filter.length - width), 0);
    for (int64_t tap = 0; tap < filter.taps; ++tap, next += width) {
      for (int64_t lane = 0; lane < width; ++lane) {
        const int64_t entry = (std::min(first + lane, filter.length - 1) * filter.taps) + tap;
        lanes.sources[next + lane] = filter.sources[entry];
        lanes.weights[next + lane] = filter.weights[entry];
      }
      const auto [least, most] = std::ranges::minmax(std::span(lanes.sources).subspan(next, width));
      lanes.starts.push_back(least);
      lanes.span = std::max(lanes.span, static_cast<int>(divide_up(most - least + 1, width)));
    }
  }
  // No vector may reach past the end of a line, so in a short one the second overlaps the first.
  constexpr int kGathers = 3;
  const int64_t spare = filter.input_length - (lanes.span * width);
  const int64_t overlap = lanes.span == 2 ? std::max<int64_t>(-spare, 0) : 0;
  const int64_t last_start = lanes.span >= kGathers ? 0 : std::max<int64_t>(spare, 0);
  if (filter.input_length < width) lanes.span = 0;
  int32_t* sources = lanes.sources.data();
  for (int32_t& start : lanes.starts) {
    start = std::min(start, static_cast<int32_t>(last_start));
    for (int64_t lane = 0; lane < width; ++lane, ++sources)
      *sources += static_cast<int32_t>(*sources - start >= width ? overlap : 0) - start;
  }
  return lanes;
}

}  // namespace

AxisFilter::AxisFilter(int64_t input, int64_t places, int64_t most_taps,
                       FunctionRef<void(int64_t, std::vector<Tap>&)> add_taps)
    : input_length(input),
      length(places),
      taps(most_taps),
      sources(length * taps),
      weights(length * taps) {
  std::vector<Tap> own;
  for (int64_t place = 0; place < length; ++place) {
    own.clear();
    add_taps(place, own);
    // A weight of zero would turn an infinity into NaN, so the last tap is shared out instead.
    own.back().weight /= static_cast<float>(taps - std::ssize(own) + 1);
    for (int64_t tap = 0; tap < taps; ++tap) {
      const auto& [source, weight] = own[std::min(tap, std::ssize(own) - 1)];
      sources[(place * taps) + tap] = static_cast<int32_t>(source);
      weights[(place * taps) + tap] = weight;
    }
  }
  lanes = in_lanes(*this);
}

Tensor resample(const Tensor& x, std::span<const std::optional<AxisFilter>> filters, Mixing mixing,
                ThreadPool& pool) {
  const Dims order = memory_order(x);
  Tensor dense = dense_in_order(x, order);
  Shape shape = x.shape();
  std::vector<ResampledAxis> axes;
  int64_t input_inner = 1;
  int64_t inner = 1;
  size_t filtered = 0;
  for (int64_t place = x.rank() - 1; place >= 0; --place) {
    const int64_t axis = order[place];
    const std::optional<AxisFilter>& given = filters[axis];
    const AxisFilter* filter = given ? &*given : nullptr;
    if (filter) shape[axis] = filter->length;
    if (filter || !axes.empty()) axes.push_back({filter, shape[axis], input_inner, inner});
    if (filter) filtered = axes.size();
    input_inner *= x.shape()[axis];
    inner *= shape[axis];
  }
  if (axes.empty()) return dense;
  // Lanes are mixed for an axis further out, which shares out the lines.
  axes.resize(filtered);
  if (filtered == 1 && axes[0].inner == 1) {
    const int64_t lines = inner / axes[0].length;
    axes.push_back({nullptr, lines, input_inner / lines, axes[0].length});
  }
  std::ranges::reverse(axes);
  Tensor result = empty_in_order(DType::kF32, shape, order);
  int64_t room = 0;
  for (const ResampledAxis& axis : axes) room += axis.input_inner;
  if (axes.size() > 1) room += (kLinesTogether - 1) * axes.end()[-2].input_inner;
  const Scratch scratch(4 * room, pool);
  const ResampledAxis& top = axes[0];
  const int64_t input_length = top.filter ? top.filter->input_length : top.length;
  const int64_t lines = inner / top.inner;
  const int64_t work = top.inner + top.input_inner;
  const int64_t grain = divide_up(16384, work);
  pool.run(divide_up(lines, grain), grain * work / 4, [&](int64_t task, int thread) {
    const int64_t end = std::min(lines, (task + 1) * grain);
    for (int64_t outer = task * grain / top.length; outer * top.length < end; ++outer) {
      const int64_t start = outer * top.length;
      NARROWCAST_DISPATCH(resample_places)
      (mixing, axes, dense.data<float>() + (outer * input_length * top.input_inner),
       result.mutable_data<float>() + (start * top.inner),
       std::max<int64_t>((task * grain) - start, 0), std::min(top.length, end - start),
       reinterpret_cast<float*>(scratch.of(thread)));
    }
  });
  return result;
}

}  // namespace narrowcast::kernels
#endif
