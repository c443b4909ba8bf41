#include "kernels/depthwise.h"

#include "base/arithmetic.h"
#include "kernels/matrices.h"
#include "tensor/views.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/depthwise.cc"
#include <hwy/foreach_target.h>

#include "kernels/finisher-inl.h"
#include "kernels/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {
namespace {

// A line is the pixels along the last spatial axis. A run is this many neighbours in one.
constexpr int kRunPixels = 8;

// A line of the image, and the line of the kernel that meets it. Lines of padding have none.
struct Source {
  int64_t offset;
  int64_t first_tap;
};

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

template <class Element>
HWY_INLINE VF centred(const Element* from, VF zero_point, auto lanes) {
  const VF x = load_as_float(from, lanes);
  return std::is_integral_v<Element> ? hn::Sub(x, zero_point) : x;
}

// Each input is loaded once, for all the pixels that read it. With no `Taps`, the kernel's size,
// stride and dilation are the run's, and inputs are loaded for each.
template <class Element, int Taps, int Stride, bool Inside>
void filter_run(const Run& given) {
  const Run run = given;
  constexpr int kInputs = ((kRunPixels - 1) * Stride) + Taps;
  const VF zero_point = splat(run.zero_point);
  const auto is_inside = [&](int64_t x) {
    return Inside || static_cast<uint64_t>(run.start + x) < static_cast<uint64_t>(run.length);
  };
  const auto before = [&](int64_t x) { return (1U << std::clamp<int64_t>(x - run.start, 0, kInputs)) - 1; };
  const uint32_t inside = before(run.length) & ~before(0);
  for_each_vector(run.columns, [&](int64_t i, auto lanes) HWY_ATTR __attribute__((always_inline)) {
    VF sums[kRunPixels];
#pragma GCC unroll 8
    for (VF& sum : sums) sum = hn::Zero(kF);
    for (const Source& source : run.sources) {
      const Element* from = reinterpret_cast<const Element*>(run.image) +
                            (source.offset + (run.start * run.channels) + i);
      const float* weights = run.weights + (source.first_tap * run.width) + i;
      if constexpr (Taps > 0) {
        VF taps[Taps];
#pragma GCC unroll 8
        for (int tap = 0; tap < Taps; ++tap) taps[tap] = load(weights + (tap * run.width));
#pragma GCC unroll 32
        for (int x = 0; x < kInputs; ++x, from += run.channels) {
          if (!Inside && (inside >> x & 1) == 0) continue;
          const VF input = centred(from, zero_point, lanes);
#pragma GCC unroll 8
          for (int pixel = 0; pixel < kRunPixels; ++pixel) {
            const int tap = x - (pixel * Stride);
            if (tap >= 0 && tap < Taps) sums[pixel] = hn::MulAdd(input, taps[tap], sums[pixel]);
          }
        }
      } else {
        for (int64_t tap = 0; tap < run.taps; ++tap) {
          const VF weight = load(weights + (tap * run.width));
#pragma GCC unroll 8
          for (int pixel = 0; pixel < kRunPixels; ++pixel) {
            const int64_t x = (pixel * run.stride) + (tap * run.dilation);
            if (!is_inside(x)) continue;
            const VF input = centred(from + (x * run.channels), zero_point, lanes);
            sums[pixel] = hn::MulAdd(input, weight, sums[pixel]);
          }
        }
      }
    }
#pragma GCC unroll 8
    for (int pixel = 0; pixel < kRunPixels; ++pixel) {
      store(sums[pixel], run.sums + (pixel * run.width) + i);
    }
  });
}

// For runs at a line's ends, and for those between.
using Filters = std::array<void (*)(const Run&), 2>;

template <class Element, int Taps, int Stride>
constexpr Filters kFilters{filter_run<Element, Taps, Stride, false>,
                           filter_run<Element, Taps, Stride, true>};

template <class Element>
Filters filters_for(const Window& window) {
  const auto is = [&](int64_t taps, int64_t stride) {
    return window.kernel.back() == taps && window.strides.back() == stride &&
           window.dilations.back() == 1;
  };
  if (is(3, 1)) return kFilters<Element, 3, 1>;
  if (is(3, 2)) return kFilters<Element, 3, 2>;
  if (is(5, 1)) return kFilters<Element, 5, 1>;
  if (is(5, 2)) return kFilters<Element, 5, 2>;
  if (is(7, 1)) return kFilters<Element, 7, 1>;
  return kFilters<Element, 0, 1>;
}

// Writes the sources of output line `line`, and returns them.
std::span<const Source> find_sources(const Tensor& image, const Window& w, int64_t line,
                                     Source* sources) {
  int64_t count = 1;
  sources[0] = {0, 0};
  int64_t taps = w.kernel.back();
  for (int64_t axis = w.kernel.size() - 2; axis >= 0; taps *= w.kernel[axis--]) {
    const int64_t start = (line % w.output[axis] * w.strides[axis]) - w.before[axis];
    line /= w.output[axis];
    const int64_t step = w.dilations[axis];
    int64_t first = 0;
    int64_t end = w.kernel[axis];
    while (first < end && start + (first * step) < 0) ++first;
    while (first < end && start + ((end - 1) * step) >= w.input[axis]) --end;
    for (int64_t tap = end - 1; tap >= first; --tap) {
      for (int64_t i = 0; i < count; ++i) {
        sources[((tap - first) * count) + i] = {
            sources[i].offset + ((start + (tap * step)) * image.strides()[axis + 1]),
            sources[i].first_tap + (tap * taps)};
      }
    }
    count *= end - first;
  }
  for (Source& source : std::span(sources, count)) source.offset += line * image.strides()[0];
  return {sources, static_cast<size_t>(count)};
}

}  // namespace

void run_depthwise(const Tensor& image, int32_t zero_point, const Window& w, const Panels& weights,
                   const Epilogue& epilogue, ThreadPool& pool) {
  const int64_t channels = weights.columns;
  const int64_t pixels = w.output.back();
  const int64_t rows = image.shape()[0] * w.output.elements();
  if (rows == 0) return;
  const Filters filters =
      image.dtype() == DType::kU8 ? filters_for<uint8_t>(w) : filters_for<float>(w);
  const int64_t reach =
      ((kRunPixels - 1) * w.strides.back()) + ((w.kernel.back() - 1) * w.dilations.back()) + 1;
  // A task is a band of runs, which stays in the cache for all of its panels.
  constexpr int64_t kBandElements = 16 << 10;
  const int64_t runs_per_line = divide_up(pixels, kRunPixels);
  const int64_t runs = rows / pixels * runs_per_line;
  const int64_t wanted = divide_up(rows * std::min(channels, 4 * kPanelWidth), kBandElements);
  const int64_t bands = std::min(runs, round_up(wanted, pool.size()));
  const int64_t cost = rows / bands * divide_up(channels, kLanes) * (weights.steps() + 8) / 6;
  const Scratch scratch(weights.steps() * int64_t{sizeof(Source)}, pool);
  pool.run(bands, cost, [&](int64_t band, int thread) HWY_ATTR {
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
    for (int64_t column = 0; column < channels; column += kPanelWidth) {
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
namespace narrowcast::kernels {

HWY_EXPORT(run_depthwise);

void depthwise_convolve(const Tensor& image, int32_t zero_point, const Window& window,
                        const Panels& weights, const Epilogue& epilogue, ThreadPool& pool) {
  HWY_DYNAMIC_DISPATCH(run_depthwise)(image, zero_point, window, weights, epilogue, pool);
}

}  // namespace narrowcast::kernels
#endif
