#include "tensor/convert_halves.h"

#include "formats/elements.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tensor/convert_halves.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace narrowcast::HWY_NAMESPACE {

template <class Pair, class From = Pair::first_type, class To = Pair::second_type>
void convert_each(const From* HWY_RESTRICT source, To* HWY_RESTRICT target, int64_t count) {
  for (int64_t i = 0; i < count; ++i) target[i] = convert_element<To>(source[i]);
}

}  // namespace narrowcast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace narrowcast {

template <class From, class To>
void convert_halves(const From* source, To* target, int64_t count) {
  using Pair = std::pair<From, To>;  // The macro takes no comma.
  HWY_EXPORT_T(table, convert_each<Pair>);
  HWY_DYNAMIC_DISPATCH_T(table)(source, target, count);
}

template void convert_halves(const double*, Float16*, int64_t);
template void convert_halves(const double*, BFloat16*, int64_t);
template void convert_halves(const Float16*, double*, int64_t);
template void convert_halves(const BFloat16*, double*, int64_t);

}  // namespace narrowcast
#endif
