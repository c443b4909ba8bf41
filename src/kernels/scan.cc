#include "kernels/scan.h"

#include "base/arithmetic.h"
#include "base/poller.h"
#include "kernels/axes.h"
#include "tensor/views.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/scan.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {
namespace {

// `width` scans that lie side by side, of `length` elements that are `step` apart.
template <class T, class Total>
void scan_columns(const T* from, T* to, int64_t length, int64_t step, int64_t width) {
  Total totals[kWidestScan];
  std::fill_n(totals, width, 0);
  Poller poller;
  // The totals are loaded, converted and stored only once for several rows.
  for (; length >= 4; length -= 4, from += 4 * step, to += 4 * step) {
    poller.advance(width);
#ifndef __clang__
#pragma GCC ivdep
#endif
    for (int64_t i = 0; i < width; ++i) {
      const auto before = static_cast<T>(totals[i]);
      T run = 0;
#pragma GCC unroll 4
      for (int row = 0; row < 4; ++row) {
        run += from[(row * step) + i];
        to[(row * step) + i] = before + run;
      }
      totals[i] += run;
    }
  }
  for (; length > 0; --length, from += step, to += step) {
    for (int64_t i = 0; i < width; ++i) to[i] = static_cast<T>(totals[i] += from[i]);
  }
}

// Elements are paired first, so that only every other sum waits for the last.
template <class T, class Total>
void scan_row(const T* from, T* to, int64_t length, int64_t step) {
  Total total = 0;
  for (; length >= 2; length -= 2, from += 2 * step, to += 2 * step) {
    const Total first = from[0];
    const Total both = first + from[step];
    to[0] = static_cast<T>(total + first);
    to[step] = static_cast<T>(total += both);
  }
  if (length > 0) *to = static_cast<T>(total + *from);
}

template <class T, class Total>
void scan_as(const std::byte* from, std::byte* to, int64_t length, int64_t step, int64_t width) {
  const auto* elements = reinterpret_cast<const T*>(from);
  if (width == 1) return scan_row<T, Total>(elements, reinterpret_cast<T*>(to), length, step);
  scan_columns<T, Total>(elements, reinterpret_cast<T*>(to), length, step, width);
}

}  // namespace

void scan_strip(DType dtype, const std::byte* from, std::byte* to, int64_t length, int64_t step,
                int64_t width) {
  (dtype == DType::kF32 ? scan_as<float, double> : scan_as<uint64_t, uint64_t>)(from, to, length,
                                                                                step, width);
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "kernels/dispatch.h"

namespace narrowcast::kernels {

HWY_EXPORT(scan_strip);

Tensor cumulative_sum(const Tensor& x, int64_t axis, bool exclusive, bool reverse,
                      ThreadPool& pool) {
  const Dims order = memory_order(x);
  const Tensor dense = dense_in_order(x, order);
  Tensor result = empty_in_order(x.dtype(), x.shape(), order);
  if (x.size() == 0) return result;
  const AroundAxis around(x.shape(), order, axis);
  const int64_t size = size_of(x.dtype());
  const int64_t strips = divide_up(around.inner, kWidestScan);
  const int64_t step = reverse ? -around.inner : around.inner;
  const int64_t elements = around.length * std::min(around.inner, kWidestScan);
  pool.run_ranges(around.outer * strips, 16384 / elements, 0.5 * static_cast<double>(elements),
                  [&](int64_t begin, int64_t end) {
                    for (int64_t task = begin; task < end; ++task) {
                      const int64_t column = task % strips * kWidestScan;
                      const int64_t width = std::min(kWidestScan, around.inner - column);
                      const int64_t row =
                          (task / strips * around.length) + (reverse ? around.length - 1 : 0);
                      const int64_t start = ((row * around.inner) + column) * size;
                      std::byte* to = result.mutable_data() + start;
                      if (exclusive) std::memset(to, 0, width * size);
                      NARROWCAST_DISPATCH(scan_strip)
                      (x.dtype(), dense.data() + start, exclusive ? to + (step * size) : to,
                       around.length - (exclusive ? 1 : 0), step, width);
                    }
                  });
  return result;
}

}  // namespace narrowcast::kernels
#endif
