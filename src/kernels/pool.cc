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

template <class T, bool Averages>
void pool_pixels(const Tensor& image, const Window& window, std::span<const Source> sources,
                 const float* divisors, int64_t begin, int64_t end, T* result) {
  constexpr hn::ScalableTag<T> kTag;
  constexpr int64_t kCount = hn::MaxLanes(kTag);
  const int64_t channels = image.shape().back();
  const int64_t axis = window.kernel.size() - 1;
  const int64_t step = window.dilations[axis] * channels;
  for (int64_t x = begin; x < end; ++x) {
    const int64_t start = (x * window.strides[axis]) - window.before[axis];
    const auto [first, last] = taps_inside(window, axis, start);
    const T* corner = image.data<T>() + (start * channels);
    for (int64_t c = 0; c < channels; c += kCount) {
      const int64_t lanes = std::min(kCount, channels - c);
      auto total = hn::Zero(kTag);
      if constexpr (std::is_same_v<T, float> && !Averages) total = splat(-kInfinity);
      for (const Source& source : sources) {
        for (int64_t tap = first; tap < last; ++tap) {
          const auto value = hn::LoadN(kTag, corner + source.offset + (tap * step) + c, lanes);
          if constexpr (std::is_integral_v<T>) {
            total = hn::Max(total, value);
          } else {
            total = Averages ? hn::Add(total, value) : maximum(total, value);
          }
        }
      }
      if constexpr (Averages) total = hn::Div(total, splat(divisors[x]));
      hn::StoreN(total, kTag, result + (x * channels) + c, lanes);
    }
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
               HWY_DYNAMIC_DISPATCH(pool_line)(
                   image, window,
                   find_sources(image, window, line, reinterpret_cast<Source*>(scratch.of(thread))),
                   divisors.empty() ? nullptr : &divisors[first % divisors.size()],
                   std::max<int64_t>((task * grain) - first, 0), std::min(length, end - first),
                   result + (first * channels * size_of(image.dtype())));
             }
           });
}

}  // namespace narrowcast::kernels
#endif
