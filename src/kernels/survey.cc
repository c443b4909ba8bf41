#include "kernels/survey.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/survey.cc"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {

bool run_is_finite(const float* values, int64_t count) {
  // x - x is zero, or NaN, whose bits stay.
  VF marks = splat(0);
  for_each_vector(count, [&](int64_t i, auto lanes) HWY_ATTR {
    const VF x = load(values + i, lanes);
    marks = hn::Or(marks, hn::Sub(x, x));
  });
  return hn::AllFalse(kF, hn::IsNaN(marks));
}

int64_t run_end_above(const float* values, int64_t count, float floor) {
  for (; count >= kLanes; count -= kLanes) {
    const auto above = hn::Not(hn::Le(load(values + count - kLanes), splat(floor)));
    if (const int64_t lane = hn::FindLastTrue(kF, above); lane >= 0)
      return count - kLanes + lane + 1;
  }
  while (count > 0 && values[count - 1] <= floor) --count;
  return count;
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "kernels/dispatch.h"

namespace narrowcast::kernels {

HWY_EXPORT(run_is_finite);
HWY_EXPORT(run_end_above);

bool are_finite(const float* values, int64_t count) {
  return NARROWCAST_DISPATCH(run_is_finite)(values, count);
}

int64_t end_of_those_above(const float* values, int64_t count, float floor) {
  return NARROWCAST_DISPATCH(run_end_above)(values, count, floor);
}

}  // namespace narrowcast::kernels
#endif
