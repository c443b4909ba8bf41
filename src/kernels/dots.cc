#include "kernels/dots.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/dots.cc"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {
namespace {

// The sums of neighbouring lanes: first those of `a`, and then those of `b`.
HWY_INLINE VF add_pairs(VF a, VF b) {
  return hn::Add(hn::ConcatEven(kF, b, a), hn::ConcatOdd(kF, b, a));
}

// With `Count` rows, each has kLanes / Count lanes, which add up to its dot product.
template <int Count>
HWY_INLINE VF dots(const float* vector, const float* rows, int64_t stride, int64_t first,
                   int64_t last, int64_t length) {
  if constexpr (Count == 1) {
    const float* row = rows + (std::min(first, last) * stride);
    VF sum = splat(0);
    for_each_vector(length, [&](int64_t i, auto lanes) HWY_ATTR __attribute__((always_inline)) {
      sum = hn::MulAdd(load(vector + i, lanes), load(row + i, lanes), sum);
    });
    return sum;
  } else {
    const VF low = dots<Count / 2>(vector, rows, stride, first, last, length);
    return add_pairs(low, dots<Count / 2>(vector, rows, stride, first + (Count / 2), last, length));
  }
}

template <int Vectors>
HWY_INLINE void add_strip(const float* weights, const float* rows, int64_t stride, int64_t count,
                          float* result, auto lanes) {
  VF sums[Vectors];
#pragma GCC unroll 4
  for (VF& sum : sums) sum = splat(0);
  for (int64_t row = 0; row < count; ++row, rows += stride) {
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      sums[v] = hn::MulAdd(splat(weights[row]), load(rows + (v * kLanes), lanes), sums[v]);
    }
  }
#pragma GCC unroll 4
  for (int v = 0; v < Vectors; ++v) store(sums[v], result + (v * kLanes), lanes);
}

}  // namespace

void run_dots(const float* vector, const Patches& matrix, int64_t length, float* results) {
  const auto* rows = static_cast<const float*>(matrix.data);
  for (int64_t i = 0; i < matrix.rows; i += kLanes) {
    store(dots<kLanes>(vector, rows, matrix.row_stride, i, matrix.rows - 1, length), results + i,
          std::min(kLanes, matrix.rows - i));
  }
}

void run_weighted_sum(const float* weights, const Patches& matrix, int64_t length, float* result) {
  const auto* rows = static_cast<const float*>(matrix.data);
  int64_t done = 0;
  for (; done + (4 * kLanes) <= length; done += 4 * kLanes) {
    add_strip<4>(weights, rows + done, matrix.row_stride, matrix.rows, result + done, Whole{});
  }
  for_each_vector(length - done, [&](int64_t i, auto lanes) HWY_ATTR {
    add_strip<1>(weights, rows + done + i, matrix.row_stride, matrix.rows, result + done + i,
                 lanes);
  });
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "kernels/dispatch.h"

namespace narrowcast::kernels {

HWY_EXPORT(run_dots);
HWY_EXPORT(run_weighted_sum);

void dot_with_rows(const float* vector, const Patches& matrix, int64_t length, float* results) {
  NARROWCAST_DISPATCH(run_dots)(vector, matrix, length, results);
}

void add_weighted_rows(const float* weights, const Patches& matrix, int64_t length, float* result) {
  NARROWCAST_DISPATCH(run_weighted_sum)(weights, matrix, length, result);
}

}  // namespace narrowcast::kernels
#endif
