#include "kernels/selection.h"

#include <cmath>

#include "base/poller.h"
#include "kernels/axes.h"
#include "kernels/matrices.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/selection.cc"
#include <hwy/foreach_target.h>

#include "kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {
namespace {

// `sign` turns the smallest into the largest.
int64_t extreme_of_row(const float* row, int64_t length, float sign, bool last) {
  if (std::isnan(row[0])) return 0;
  const VF signs = splat(sign);
  VF peaks[4];
  for (VF& peak : peaks) peak = splat(sign * row[0]);
  const auto take = [](VF peak, VF x) HWY_ATTR {
    return HWY_ARCH_X86 ? hn::Max(x, peak) : hn::IfThenElse(hn::Gt(x, peak), x, peak);
  };
  int64_t i = 0;
  for (; i + (4 * kLanes) <= length; i += 4 * kLanes) {
#pragma GCC unroll 4
    for (int v = 0; v < 4; ++v)
      peaks[v] = take(peaks[v], hn::Mul(load(row + i + (v * kLanes)), signs));
  }
  for_each_vector(length - i, [&](int64_t at, auto lanes) HWY_ATTR {
    peaks[0] =
        take(peaks[0], or_filler(hn::Mul(load(row + i + at, lanes), signs), lanes, peaks[0]));
  });
  const float best =
      sign * hn::ReduceMax(kF, hn::Max(hn::Max(peaks[0], peaks[1]), hn::Max(peaks[2], peaks[3])));
  if (last) {
    for (i = length - 1; row[i] != best;) --i;
    return i;
  }
  for (i = 0; i + kLanes <= length; i += kLanes) {
    const auto found = hn::Eq(load(row + i), splat(best));
    if (!hn::AllFalse(kF, found))
      return i + static_cast<int64_t>(hn::FindKnownFirstTrue(kF, found));
  }
  while (row[i] != best) ++i;
  return i;
}

constexpr int64_t kWidestStrip = 1024;

template <bool Last>
void extremes_of_columns(const float* from, int64_t length, int64_t stride, int64_t width,
                         float sign, int64_t* to) {
  HWY_ALIGN float peaks[kWidestStrip];
  HWY_ALIGN int32_t places[kWidestStrip];
  const VF signs = splat(sign);
  for_each_vector(width, [&](int64_t i, auto lanes) HWY_ATTR {
    store(hn::Mul(load(from + i, lanes), signs), peaks + i);
    store(hn::Zero(kI), places + i);
  });
  Poller poller;
  for (int32_t row = 1; row < length; ++row) {
    poller.advance(width);
    const float* next = from + (row * stride);
    for_each_vector(width, [&](int64_t i, auto lanes) HWY_ATTR {
      const VF x = hn::Mul(load(next + i, lanes), signs);
      const VF peak = load(peaks + i);
      const auto wins = Last ? hn::Ge(x, peak) : hn::Gt(x, peak);
      store(hn::IfThenElse(wins, x, peak), peaks + i);
      store(hn::IfThenElse(hn::RebindMask(kI, wins), hn::Set(kI, row), load(places + i)),
            places + i);
    });
  }
  std::copy_n(places, width, to);
}

// Integers in the order in which the floats are wanted. Both zeros have the same.
HWY_INLINE VI keys_of(VF x, VI flip) {
  const VI size = hn::BitCast(kI, hn::Abs(x));
  const VI sign = hn::BroadcastSignBit(hn::BitCast(kI, x));
  const VI key = hn::IfThenElse(hn::RebindMask(kI, hn::IsNaN(x)), hn::Set(kI, INT32_MAX),
                                hn::Sub(hn::Xor(size, sign), sign));
  return hn::Sub(hn::Xor(key, flip), flip);
}

// For so few, counting the larger ones in vectors is quicker than sorting, whose branches fail.
constexpr int64_t kMostCounted = 64;

// How many of `keys`, which are padded with the least, come before number `own`.
HWY_INLINE int64_t rank_of(const int32_t* keys, int64_t count, int64_t own) {
  const VI key = hn::Set(kI, keys[own]);
  VI ahead = hn::Zero(kI);
  for (int64_t i = 0; i < count; i += kLanes) {
    const VI is_earlier = hn::VecFromMask(kI, hn::Lt(hn::Iota(kI, i), hn::Set(kI, own)));
    ahead = hn::Sub(ahead, hn::VecFromMask(kI, hn::Gt(load(keys + i), hn::Add(key, is_earlier))));
  }
  return hn::ReduceSum(kI, ahead);
}

// A key that at least `count` reach: that of the `count`-th best of some groups' best.
int32_t threshold_for(const int32_t* keys, int64_t length, int64_t count, int32_t* peaks) {
  const int64_t groups = round_up(count <= 16 ? 2 * count : 3 * count, 2 * kLanes);
  if (groups >= length) return INT32_MIN + 1;
  std::copy_n(keys, groups, peaks);
  for (int64_t first = groups; first < length; first += groups) {
    for (int64_t i = 0; i < groups && first + i < length; i += kLanes)
      store(hn::Max(load(peaks + i), load(keys + first + i)), peaks + i);
  }
  if (groups > kMostCounted) {
    std::nth_element(peaks, peaks + count - 1, peaks + groups, std::greater{});
    return peaks[count - 1];
  }
  // The least of those that fewer than `count` exceed.
  VI least = hn::Set(kI, INT32_MAX);
  for (int64_t i = 0; i < groups; i += kLanes) {
    const VI own = load(peaks + i);
    VI larger = hn::Zero(kI);
#pragma GCC unroll 4
    for (int64_t other = 0; other < groups; ++other)
      larger = hn::Sub(larger, hn::VecFromMask(kI, hn::Gt(hn::Set(kI, peaks[other]), own)));
    least = hn::IfThenElse(hn::Lt(larger, hn::Set(kI, count)), hn::Min(least, own), least);
  }
  return hn::ReduceMin(kI, least);
}

}  // namespace

void find_extremes_in(const float* from, int64_t length, int64_t stride, int64_t width,
                      bool largest, bool last, int64_t* to) {
  const float sign = largest ? 1 : -1;
  if (stride == 1) {
    *to = extreme_of_row(from, length, sign, last);
    return;
  }
  for (int64_t i = 0; i < width; i += kWidestStrip) {
    (last ? extremes_of_columns<true>
          : extremes_of_columns<false>)(from + i, length, stride, std::min(kWidestStrip, width - i),
                                        sign, to + i);
  }
}

// `keys` and `places` each have room for the row and two vectors.
void find_best_in(const float* row, int64_t length, int64_t count, bool largest, int32_t* keys,
                  int32_t* places, int64_t* best) {
  const VI flip = hn::Set(kI, largest ? 0 : -1);
  const VI least = hn::Set(kI, INT32_MIN);
  for_each_vector(length, [=](int64_t i, auto lanes)
                              HWY_ATTR { store(keys_of(load(row + i, lanes), flip), keys + i); });
  store(least, keys + length);
  const VI bar = hn::Set(kI, threshold_for(keys, length, count, places) - 1);
  int64_t found = 0;
  for (int64_t i = 0; i < length; i += kLanes) {
    const auto passes = hn::Gt(load(keys + i), bar);
    // In a long row most vectors have none, and the branch is foreseen.
    if (length > 256 * count && hn::AllFalse(kI, passes)) continue;
    found += static_cast<int64_t>(hn::CompressStore(hn::Iota(kI, i), passes, kI, places + found));
  }
  if (found <= kMostCounted) {
    HWY_ALIGN int32_t few[kMostCounted + kLanes];
    for (int64_t i = 0; i < found; ++i) few[i] = keys[places[i]];
    store(least, few + found);
    int32_t in_order[kMostCounted];
    for (int64_t i = 0; i < found; ++i) in_order[rank_of(few, found, i)] = places[i];
    std::copy_n(in_order, count, best);
    return;
  }
  std::vector<int64_t> ranked(found);
  for (int64_t i = 0; i < found; ++i) ranked[i] = (-int64_t{keys[places[i]]} << 32) | places[i];
  Poller poller;
  const auto precedes = [&](int64_t a, int64_t b) {
    poller.advance();
    return a < b;
  };
  if (found > 2 * count) std::ranges::nth_element(ranked, ranked.begin() + count, precedes);
  std::sort(ranked.begin(), ranked.begin() + (found > 2 * count ? count : found), precedes);
  for (int64_t i = 0; i < count; ++i) best[i] = ranked[i] & INT32_MAX;
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "kernels/dispatch.h"

namespace narrowcast::kernels {

HWY_EXPORT(find_extremes_in);
HWY_EXPORT(find_best_in);

Tensor find_extreme(const Tensor& x, int64_t axis, bool largest, bool last, ThreadPool& pool) {
  constexpr int64_t kColumnsInTask = 4096;
  const Dims order = memory_order(x);
  const Tensor dense = dense_in_order(x, order);
  Shape shape = x.shape();
  shape[axis] = 1;
  Tensor result = empty_in_order(DType::kI64, shape, order);
  if (result.size() == 0) return result;
  const AroundAxis around(x.shape(), order, axis);
  const int64_t strips = divide_up(around.inner, kColumnsInTask);
  const int64_t elements = around.length * std::min(around.inner, kColumnsInTask);
  pool.run_ranges(around.outer * strips, 32768 / elements, 0.2 * static_cast<double>(elements),
                  [&](int64_t begin, int64_t end) {
                    for (int64_t task = begin; task < end; ++task) {
                      const int64_t outer = strips == 1 ? task : task / strips;
                      const int64_t column = (task - (outer * strips)) * kColumnsInTask;
                      NARROWCAST_DISPATCH(find_extremes_in)(
                          dense.data<float>() + (outer * around.length * around.inner) + column,
                          around.length, around.inner,
                          std::min(kColumnsInTask, around.inner - column), largest, last,
                          result.mutable_data<int64_t>() + (outer * around.inner) + column);
                    }
                  });
  return result;
}

std::array<Tensor, 2> top_k(const Tensor& x, int64_t axis, int64_t count, bool largest,
                            ThreadPool& pool) {
  constexpr int64_t kSlack = 32;
  const Dims order = axis_last(x.rank(), axis);
  const Tensor rows = permuted(x, order).contiguous();
  const int64_t length = x.shape()[axis];
  const Shape shape = x.shape().without(axis) + Shape{count};
  const Tensor values = Tensor::empty(DType::kF32, shape);
  const Tensor places = Tensor::empty(DType::kI64, shape);
  const Scratch scratch(8 * (length + kSlack), pool);
  pool.run(count > 0 ? values.size() / count : 0, (length / 2) + (30 * count),
           [&](int64_t row, int thread) {
             const float* from = rows.data<float>() + (row * length);
             int64_t* best = places.mutable_data<int64_t>() + (row * count);
             auto* keys = reinterpret_cast<int32_t*>(scratch.of(thread));
             NARROWCAST_DISPATCH(find_best_in)(from, length, count, largest, keys,
                                               keys + length + kSlack, best);
             for (int64_t i = 0; i < count; ++i)
               values.mutable_data<float>()[(row * count) + i] = from[best[i]];
           });
  const Dims back = inverse_permutation(order);
  return {permuted(values, back), permuted(places, back)};
}

}  // namespace narrowcast::kernels
#endif
