#include "kernels/pool.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/pool.cc"
#include <hwy/foreach_target.h>

#include "kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {
namespace {

template <Binary Combine, class Count>
HWY_INLINE VF combine_taps(const float* pixel, std::span<const int64_t> taps, Count lanes) {
  VF result = load(pixel + taps[0], lanes);
  for (const int64_t tap : taps.subspan(1)) {
    result = evaluate<Combine>(result, load(pixel + tap, lanes));
  }
  return result;
}

void max_of_codes(const uint8_t* pixel, std::span<const int64_t> taps, int64_t channels,
                  uint8_t* to) {
  constexpr hn::ScalableTag<uint8_t> kBytes;
  for (int64_t i = 0; i < channels; i += hn::MaxLanes(kBytes)) {
    auto best = hn::Zero(kBytes);
    for (const int64_t tap : taps) {
      best = hn::Max(best, hn::LoadN(kBytes, pixel + tap + i, channels - i));
    }
    hn::StoreN(best, kBytes, to + i, channels - i);
  }
}

}  // namespace

void max_rows(const Patches& patches, int64_t channels, void* result, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row) {
    if (patches.dtype == DType::kU8) {
      max_of_codes(static_cast<const uint8_t*>(patches.data) + patches.row_offset(row),
                   patches.segments, channels, static_cast<uint8_t*>(result) + (row * channels));
      continue;
    }
    const float* pixel = static_cast<const float*>(patches.data) + patches.row_offset(row);
    float* to = static_cast<float*>(result) + (row * channels);
    for_each_vector(channels, [&](int64_t i, auto lanes) HWY_ATTR {
      store(combine_taps<Binary::kMaximum>(pixel + i, patches.segments, lanes), to + i, lanes);
    });
  }
}

void average_rows(const Patches& patches, int64_t channels, std::span<const float> divisors,
                  float* result, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row) {
    const float* pixel = static_cast<const float*>(patches.data) + patches.row_offset(row);
    const VF divisor = splat(divisors[row % divisors.size()]);
    for_each_vector(channels, [&](int64_t i, auto lanes) HWY_ATTR {
      const VF sum = combine_taps<Binary::kAdd>(pixel + i, patches.segments, lanes);
      store(hn::Div(sum, divisor), result + (row * channels) + i, lanes);
    });
  }
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace narrowcast::kernels {

HWY_EXPORT(max_rows);
HWY_EXPORT(average_rows);

namespace {

void for_row_ranges(const Patches& patches, int64_t channels, ThreadPool& pool,
                    FunctionRef<void(int64_t, int64_t)> range) {
  const int64_t reads = (channels * std::ssize(patches.segments)) + 1;
  pool.run_ranges(patches.rows, 32768 / reads, 0.05 * static_cast<double>(reads), range);
}

}  // namespace

void max_pool(const Patches& patches, int64_t channels, void* result, ThreadPool& pool) {
  for_row_ranges(patches, channels, pool, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(max_rows)(patches, channels, result, begin, end);
  });
}

void average_pool(const Patches& patches, int64_t channels, std::span<const float> divisors,
                  float* result, ThreadPool& pool) {
  for_row_ranges(patches, channels, pool, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(average_rows)(patches, channels, divisors, result, begin, end);
  });
}

}  // namespace narrowcast::kernels
#endif
