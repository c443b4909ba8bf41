// The Walsh-Hadamard transform in Sylvester's order, without its factor of 1 / sqrt(n).
#if defined(NARROWCAST_HADAMARD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef NARROWCAST_HADAMARD_INL_H
#undef NARROWCAST_HADAMARD_INL_H
#else
#define NARROWCAST_HADAMARD_INL_H
#endif

#include <array>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {

/// Lane i gets lane i ^ Distance.
template <int Distance, class V>
HWY_INLINE V swapped_lanes(V x) {
  constexpr hn::DFromV<V> kTag;
  if constexpr (Distance == 1) {
    return hn::Reverse2(kTag, x);
  } else if constexpr (Distance == 2) {
    return hn::Shuffle1032(x);
  } else if constexpr (Distance == 4) {
    return hn::SwapAdjacentBlocks(x);
  } else {
    return hn::ConcatLowerUpper(kTag, x, x);
  }
}

/// Of each run of `Block` lanes.
template <int Block>
HWY_INLINE VF hadamard_of_lanes(VF x) {
  if constexpr (Block == 1) {
    return x;
  } else {
    static constexpr auto kSigns = [] {
      std::array<float, kLanes> signs{};
      for (int i = 0; i < kLanes; ++i) signs[i] = (i & (Block / 2)) == 0 ? 1 : -1;
      return signs;
    }();
    x = hadamard_of_lanes<Block / 2>(x);
    return hn::MulAdd(x, load(kSigns.data()), swapped_lanes<Block / 2>(x));
  }
}

/// In place, of each lane of `Count` vectors.
template <int Count>
HWY_INLINE void hadamard_of_vectors(VF* x) {
  if constexpr (Count > 1) {
    constexpr int kHalf = Count / 2;
    hadamard_of_vectors<kHalf>(x);
    hadamard_of_vectors<kHalf>(x + kHalf);
#pragma GCC unroll 16
    for (int i = 0; i < kHalf; ++i) {
      const VF sum = hn::Add(x[i], x[i + kHalf]);
      x[i + kHalf] = hn::Sub(x[i], x[i + kHalf]);
      x[i] = sum;
    }
  }
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
