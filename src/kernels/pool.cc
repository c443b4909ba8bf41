#include "kernels/pool.h"

#include "kernels/matrices.h"
#include "kernels/window_lines.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/pool.cc"
#include <hwy/foreach_target.h>

#include "kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {
namespace {

template <bool Averages, class Vector>
HWY_INLINE Vector pooled(Vector total, Vector value) {
  if constexpr (std::is_integral_v<hn::TFromV<Vector>>) {
    return hn::Max(total, value);
  } else {
    return Averages ? hn::Add(total, value) : maximum(total, value);
  }
}

template <class T, bool Averages>
// NOLINTNEXTLINE(*-cognitive-complexity): its loops unroll into one, over registers.
void pool_pixels(const Tensor& image, const Window& window, std::span<const Source> sources,
                 const float* divisors, int64_t begin, int64_t end, T* result) {
  constexpr hn::ScalableTag<T> kTag;
  constexpr int64_t kCount = hn::MaxLanes(kTag);
  const int64_t channels = image.shape().back();
  const int64_t axis = window.kernel.size() - 1;
  const int64_t step = window.dilations[axis] * channels;
  for (int64_t x = begin; x < end; ++x) {
    const int64_t start = (x * window.strides[axis]) - window.before[axis];
    const std::pair taps = taps_inside(window, axis, start);
    const T* corner = image.data<T>() + (start * channels);
    const auto pool = [&]<int Vectors>(int64_t c,
                                       int64_t lanes) HWY_ATTR __attribute__((always_inline)) {
      hn::Vec<decltype(kTag)> totals[Vectors];
#pragma GCC unroll 4
      for (auto& total : totals) {
        total = hn::Zero(kTag);
        if constexpr (std::is_same_v<T, float> && !Averages) total = splat(-kInfinity);
      }
      for (const Source& source : sources) {
        for (int64_t tap = taps.first; tap < taps.second; ++tap) {
#pragma GCC unroll 4
          for (int v = 0; v < Vectors; ++v) {
            const T* from = corner + source.offset + (tap * step) + c + (v * kCount);
            const auto value = Vectors > 1 ? hn::LoadU(kTag, from) : hn::LoadN(kTag, from, lanes);
            totals[v] = pooled<Averages>(totals[v], value);
          }
        }
      }
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) {
        if constexpr (Averages) totals[v] = hn::Div(totals[v], splat(divisors[x]));
        T* to = result + (x * channels) + c + (v * kCount);
        Vectors > 1 ? hn::StoreU(totals[v], kTag, to) : hn::StoreN(totals[v], kTag, to, lanes);
      }
    };
    int64_t c = 0;
    for (; c + (4 * kCount) <= channels; c += 4 * kCount) pool.template operator()<4>(c, kCount);
    for (; c < channels; c += kCount)
      pool.template operator()<1>(c, std::min(kCount, channels - c));
  }
}

}  // namespace

void pool_line(const Tensor& image, const Window& window, std::span<const Source> sources,
               const float* divisors, int64_t begin, int64_t end, void* result) {
  if (image.dtype() == DType::kU8) {
    pool_pixels<uint8_t, false>(image, window, sources, nullptr, begin, end,
                                static_cast<uint8_t*>(result));
  } else {
    (divisors ? pool_pixels<float, true> : pool_pixels<float, false>)(image, window, sources,
                                                                      divisors, begin, end,
                                                                      static_cast<float*>(result));
  }
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "kernels/dispatch.h"

namespace narrowcast::kernels {

HWY_EXPORT(pool_line);

void pool_image(const Tensor& image, const Window& window, std::span<const float> divisors,
                std::byte* result, ThreadPool& pool) {
  const int64_t channels = image.shape().back();
  const int64_t length = window.output.back();
  const int64_t pixels = image.shape()[0] * window.output.elements();
  if (pixels == 0 || channels == 0) return;
  const int64_t reads = divide_up(channels * size_of(image.dtype()), 64) * window.kernel.elements();
  const int64_t grain = std::max<int64_t>(1, 8192 / reads);
  const Scratch scratch(window.kernel.elements() / window.kernel.back() * int64_t{sizeof(Source)},
                        pool);
  pool.run(divide_up(pixels, grain), std::min(grain, pixels) * reads,
           [&](int64_t task, int thread) {
             const int64_t end = std::min(pixels, (task + 1) * grain);
             for (int64_t line = task * grain / length; line * length < end; ++line) {
               const int64_t first = line * length;
               NARROWCAST_DISPATCH(pool_line)
               (image, window,
                find_sources(image, window, line, reinterpret_cast<Source*>(scratch.of(thread))),
                divisors.empty() ? nullptr : &divisors[first % divisors.size()],
                std::max<int64_t>((task * grain) - first, 0), std::min(length, end - first),
                result + (first * channels * size_of(image.dtype())));
             }
           });
}

}  // namespace narrowcast::kernels
#endif
