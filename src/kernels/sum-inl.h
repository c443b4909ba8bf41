// Sums that stay accurate however long they are.
#if defined(NARROWCAST_SUM_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef NARROWCAST_SUM_INL_H
#undef NARROWCAST_SUM_INL_H
#else
#define NARROWCAST_SUM_INL_H
#endif

#include <algorithm>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {

/// The sum of `term(offset, lanes)` over `count` elements. Short runs are added in fp32, and the
/// runs' totals in double.
template <class Term>
HWY_INLINE float sum_of(int64_t count, const Term& term) {
  constexpr int64_t kRun = 64 * kLanes;
  double total = 0;
  for (int64_t first = 0; first < count; first += kRun) {
    const int64_t end = std::min(count, first + kRun);
    VF even = splat(0);
    VF odd = splat(0);
    int64_t i = first;
    for (; i + (2 * kLanes) <= end; i += 2 * kLanes) {
      even = hn::Add(even, term(i, Whole{}));
      odd = hn::Add(odd, term(i + kLanes, Whole{}));
    }
    for_each_vector(end - i, [&](int64_t offset, auto lanes) HWY_ATTR {
      even = hn::Add(even, or_filler(term(i + offset, lanes), lanes, splat(0)));
    });
    total += hn::ReduceSum(kF, hn::Add(even, odd));
  }
  return static_cast<float>(total);
}

HWY_INLINE float sum_of(const float* from, int64_t count) {
  return sum_of(count, [from](int64_t i, auto lanes) HWY_ATTR { return load(from + i, lanes); });
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
