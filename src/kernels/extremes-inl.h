// Finds the Extremes of vectors.
#if defined(NARROWCAST_EXTREMES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef NARROWCAST_EXTREMES_INL_H
#undef NARROWCAST_EXTREMES_INL_H
#else
#define NARROWCAST_EXTREMES_INL_H
#endif

#include "kernels/extremes.h"
#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {

class LaneExtremes {
 public:
  HWY_INLINE LaneExtremes() : signed_(hn::Zero(kI)), unsigned_(hn::Zero(Words())) {}

  HWY_INLINE void include(VF x) {
    signed_ = hn::Max(signed_, hn::BitCast(kI, x));
    unsigned_ = hn::Max(unsigned_, hn::BitCast(Words(), x));
  }

  HWY_INLINE void include(const LaneExtremes& other) {
    signed_ = hn::Max(signed_, other.signed_);
    unsigned_ = hn::Max(unsigned_, other.unsigned_);
  }

  HWY_INLINE Extremes reduced() const {
    return {hn::ReduceMax(kI, signed_), hn::ReduceMax(Words(), unsigned_)};
  }

 private:
  using Words = hn::RebindToUnsigned<Floats>;

  VI signed_;
  hn::Vec<Words> unsigned_;
};

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
