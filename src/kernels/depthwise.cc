#include "kernels/depthwise.h"

#include "base/arithmetic.h"
#include "kernels/matrices.h"
#include "kernels/window_lines.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/depthwise.cc"
#include <hwy/foreach_target.h>

#include "kernels/finisher-inl.h"
#include "kernels/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {
namespace {

// A run is this many adjacent output pixels of one image row.
constexpr int kRunPixels = 8;

struct Run {
  const std::byte* image;
  std::span<const Source> sources;
  // Where in its line the first pixel's first tap lies.
  int64_t start;
  const float* weights;
  int64_t columns;
  int64_t width;
  float* sums;
  int64_t channels;
  int64_t length;
  int64_t taps;
  int64_t stride;
  int64_t dilation;
  float zero_point;
};

// Loads pixels as floats. `Shifted` is false where the zero point is zero, as after a ReLU.
template <class Stored, bool Shifted>
struct Pixels {
  using Element = Stored;
  static HWY_INLINE VF centred(const Element* from, VF zero_point, auto lanes) {
    return Shifted ? hn::Sub(load_as_float(from, lanes), zero_point) : load_as_float(from, lanes);
  }
};

// Accumulates one kernel row into a run's sums. Each input is loaded once for all the pixels that
// read it. Bit x of `inside` is set if input x is not padding.
template <class Image, int Taps, int Stride>
HWY_INLINE void add_line(const Run& run, const typename Image::Element* from, const float* weights,
                         uint32_t inside, auto lanes, VF* sums) {
  VF taps[Taps];
#pragma GCC unroll 8
  for (int tap = 0; tap < Taps; ++tap) taps[tap] = load(weights + (tap * run.width));
#pragma GCC unroll 32
  for (int x = 0; x < ((kRunPixels - 1) * Stride) + Taps; ++x, from += run.channels) {
    if ((inside >> x & 1) == 0) continue;
    const VF input = Image::centred(from, splat(run.zero_point), lanes);
#pragma GCC unroll 8
    for (int pixel = 0; pixel < kRunPixels; ++pixel) {
      const int tap = x - (pixel * Stride);
      if (tap >= 0 && tap < Taps) sums[pixel] = hn::MulAdd(input, taps[tap], sums[pixel]);
    }
  }
}

// The same for any kernel, with a load for each product.
template <class Image, bool Inside>
HWY_INLINE void add_any_line(const Run& run, const typename Image::Element* from,
                             const float* weights, auto lanes, VF* sums) {
  for (int64_t tap = 0; tap < run.taps; ++tap) {
    const VF weight = load(weights + (tap * run.width));
#pragma GCC unroll 8
    for (int pixel = 0; pixel < kRunPixels; ++pixel) {
      const int64_t x = (pixel * run.stride) + (tap * run.dilation);
      if (!Inside && (run.start + x < 0 || run.start + x >= run.length)) continue;
      const VF input = Image::centred(from + (x * run.channels), splat(run.zero_point), lanes);
      sums[pixel] = hn::MulAdd(input, weight, sums[pixel]);
    }
  }
}

// If `Taps` is zero, the kernel's size, stride and dilation are read from the run.
template <class Image, int Taps, int Stride, bool Inside>
void filter_run(const Run& given) {
  const Run run = given;  // A copy, which no store can change.
  const auto before = [&](int64_t x) {
    return (1U << std::clamp<int64_t>(x - run.start, 0, 31)) - 1;
  };
  const uint32_t inside = Inside ? UINT32_MAX : before(run.length) & ~before(0);
  for_each_vector(run.columns, [&](int64_t i, auto lanes) HWY_ATTR __attribute__((always_inline)) {
    VF sums[kRunPixels];
#pragma GCC unroll 8
    for (VF& sum : sums) sum = hn::Zero(kF);
    for (const Source& source : run.sources) {
      const auto* from = reinterpret_cast<const Image::Element*>(run.image) +
                         (source.offset + (run.start * run.channels) + i);
      const float* weights = run.weights + (source.first_tap * run.width) + i;
      if constexpr (Taps > 0) {
        add_line<Image, Taps, Stride>(run, from, weights, inside, lanes, sums);
      } else {
        add_any_line<Image, Inside>(run, from, weights, lanes, sums);
      }
    }
#pragma GCC unroll 8
    for (int pixel = 0; pixel < kRunPixels; ++pixel)
      store(sums[pixel], run.sums + (pixel * run.width) + i);
  });
}

// Two variants: for runs that touch the padding, and for interior runs.
using Filters = std::array<void (*)(const Run&), 2>;

template <class Image, int Taps, int Stride>
constexpr Filters kFilters{filter_run<Image, Taps, Stride, false>,
                           filter_run<Image, Taps, Stride, true>};

template <class Image>
Filters filters_for(const Window& window) {
  const auto is = [&](int64_t taps, int64_t stride) {
    return window.kernel.back() == taps && window.strides.back() == stride &&
           window.dilations.back() == 1;
  };
  if (is(3, 1)) return kFilters<Image, 3, 1>;
  if (is(3, 2)) return kFilters<Image, 3, 2>;
  if (is(5, 1)) return kFilters<Image, 5, 1>;
  if (is(5, 2)) return kFilters<Image, 5, 2>;
  if (is(7, 1)) return kFilters<Image, 7, 1>;
  return kFilters<Image, 0, 1>;
}

// Prefetches the input rows that the next output row will read for the first time.
void prefetch_next_line(const Run& run, int64_t lines, int64_t element_bytes) {
  const int64_t pixel_bytes = run.channels * element_bytes;
  const int64_t pixels = kRunPixels * run.stride;
  for (int64_t line = 1; line <= lines; ++line) {
    const std::byte* from = run.image + (run.sources.back().offset * element_bytes) +
                            (((line * run.length) + run.start) * pixel_bytes);
    for (int64_t i = 0; i < run.columns * element_bytes; i += 64) {
#pragma GCC unroll 8
      for (int64_t pixel = 0; pixel < pixels; ++pixel)
        __builtin_prefetch(from + (pixel * pixel_bytes) + i, 0, 2);
    }
  }
}

}  // namespace

void run_depthwise(const Tensor& image, int32_t zero_point, const Window& w, const Panels& weights,
                   const Epilogue& epilogue, ThreadPool& pool) {
  const int64_t channels = weights.columns;
  const int64_t pixels = w.output.back();
  const int64_t rows = image.shape()[0] * w.output.elements();
  if (rows == 0) return;
  const Filters filters = image.dtype() == DType::kF32 ? filters_for<Pixels<float, false>>(w)
                          : zero_point == 0            ? filters_for<Pixels<uint8_t, false>>(w)
                                                       : filters_for<Pixels<uint8_t, true>>(w);
  const int64_t reach = w.reach(w.kernel.size() - 1, kRunPixels);
  // A task is a band of runs, small enough to stay in cache while every panel of weights is
  // applied.
  constexpr int64_t kBandElements = 16 << 10;
  const int64_t runs_per_line = divide_up(pixels, kRunPixels);
  const int64_t runs = rows / pixels * runs_per_line;
  const int64_t wanted = divide_up(rows * std::min(channels, 4 * kPanelWidth), kBandElements);
  // The neighbouring convolutions split a small image between threads by channel. Split it the same
  // way, so that the data stays in each core's cache.
  const int64_t panels = divide_up(channels, kPanelWidth);
  const int64_t parts =
      rows < kFewestRowsToShare * pool.size() ? std::min<int64_t>(panels, pool.size()) : 1;
  const int64_t bands = std::min(runs, parts > 1 ? wanted : round_up(wanted, pool.size()));
  const int64_t cost =
      rows / bands * divide_up(channels, kLanes) / parts * (weights.steps() + 8) / 6;
  const int64_t fetched_lines = image.bytes() > kCachedImageBytes && w.strides.size() == 2
                                    ? std::min<int64_t>(w.strides[0], 2)
                                    : 0;
  const Scratch scratch(weights.steps() * int64_t{sizeof(Source)}, pool);
  pool.run(parts * bands, cost, [&](int64_t task, int thread) HWY_ATTR {
    const int64_t band = task % bands;
    const int64_t part = task / bands;
    HWY_ALIGN float sums[kRunPixels * kPanelWidth];
    Run run{.sums = sums,
            .channels = channels,
            .length = w.input.back(),
            .taps = w.kernel.back(),
            .stride = w.strides.back(),
            .dilation = w.dilations.back(),
            .zero_point = static_cast<float>(zero_point)};
    const int64_t first = runs * band / bands;
    const int64_t end = runs * (band + 1) / bands;
    for (int64_t panel = panels * part / parts; panel < panels * (part + 1) / parts; ++panel) {
      const int64_t column = panel * kPanelWidth;
      run.columns = std::min(kPanelWidth, channels - column);
      run.width = round_up(run.columns, kLanes);
      run.image = image.data() + (column * size_of(image.dtype()));
      run.weights = reinterpret_cast<const float*>(weights.data) + (column * weights.steps());
      const Finisher finisher(epilogue, rows, column, run.columns);
      int64_t x = first % runs_per_line * kRunPixels;
      for (int64_t index = first, line = first / runs_per_line; index < end; ++line, x = 0) {
        run.sources = find_sources(image, w, line, reinterpret_cast<Source*>(scratch.of(thread)));
        for (; x < pixels && index < end; x += kRunPixels, ++index) {
          const int64_t count = std::min<int64_t>(kRunPixels, pixels - x);
          run.start = (x * run.stride) - w.before.back();
          finisher.prefetch((line * pixels) + x, count);
          if (fetched_lines > 0 && !run.sources.empty()) {
            prefetch_next_line(run, fetched_lines, size_of(image.dtype()));
          }
          filters[run.start >= 0 && run.start + reach <= run.length ? 1 : 0](run);
          finisher.finish(sums, run.width, (line * pixels) + x, count);
        }
      }
    }
  });
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "kernels/dispatch.h"

namespace narrowcast::kernels {

HWY_EXPORT(run_depthwise);

void depthwise_convolve(const Tensor& image, int32_t zero_point, const Window& window,
                        const Panels& weights, const Epilogue& epilogue, ThreadPool& pool) {
  NARROWCAST_DISPATCH(run_depthwise)(image, zero_point, window, weights, epilogue, pool);
}

}  // namespace narrowcast::kernels
#endif
