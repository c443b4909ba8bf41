// Loads, stores and conversions that the kernels share. Included once for each instruction set.
#if defined(NARROWCAST_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef NARROWCAST_VECTOR_INL_H
#undef NARROWCAST_VECTOR_INL_H
#else
#define NARROWCAST_VECTOR_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Ints = hn::RebindToSigned<Floats>;
using VF = hn::Vec<Floats>;
using VI = hn::Vec<Ints>;
inline constexpr Floats kF;
inline constexpr Ints kI;
inline constexpr int64_t kLanes = hn::MaxLanes(kF);

inline constexpr bool kMasksAreFree = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3;

/// A lane count that is known at compile time to be a whole vector, so no masked access is
/// generated.
struct Whole {
  constexpr operator int64_t() const { return kLanes; }
};

/// Calls `visit(offset, lanes)` for each vector of `count` elements.
template <class Visit>
HWY_INLINE void for_each_vector(int64_t count, const Visit& visit) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) visit(i, Whole{});
  if (i < count) visit(i, count - i);
}

/// Calls `visit<Count>(first)` for four items at a time, and then for each that is left.
template <class Visit>
HWY_INLINE void in_groups(int64_t count, const Visit& visit) {
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) visit.template operator()<4>(i);
  for (; i < count; ++i) visit.template operator()<1>(i);
}

HWY_INLINE VF splat(float value) { return hn::Set(kF, value); }

/// One element for each float lane. Lanes past `lanes` are zero, and their memory is not touched.
template <class T, class Count = Whole>
HWY_INLINE auto load(const T* from, Count lanes = {}) {
  const hn::Rebind<T, Floats> tag;
  if constexpr (std::is_same_v<Count, Whole>) {
    return hn::LoadU(tag, from);
  } else {
    return hn::LoadN(tag, from, lanes);
  }
}

template <class V, class T, class Count = Whole>
HWY_INLINE void store(V value, T* to, Count lanes = {}) {
  const hn::Rebind<T, Floats> tag;
  if constexpr (std::is_same_v<Count, Whole>) {
    hn::StoreU(value, tag, to);
  } else {
    hn::StoreN(value, tag, to, lanes);
  }
}

inline constexpr int64_t kWithoutF16 = HWY_SSE2 | HWY_EMU128 | HWY_SCALAR;

/// Exact for each type that it is used with: the floats, and the 8-bit integers.
template <class T, class Count = Whole>
HWY_INLINE VF load_as_float(const T* from, Count lanes = {}) {
  if constexpr (std::is_same_v<T, float>) {
    return load(from, lanes);
  } else if constexpr (std::is_integral_v<T>) {
    return hn::ConvertTo(kF, hn::PromoteTo(kI, load(from, lanes)));
  } else {
    const VF x = hn::PromoteTo(kF, load(from, lanes));
    if constexpr (std::is_same_v<T, hwy::float16_t> && (HWY_TARGET & kWithoutF16) != 0) {
      // Highway's emulation reads infinity as 65536, and NaN as more.
      const VF excess = hn::Sub(hn::Abs(x), splat(65536));
      const VF special = hn::Div(x, hn::Sqrt(hn::Sub(hn::Zero(kF), excess)));
      return hn::IfThenElse(hn::Ge(excess, hn::Zero(kF)), special, x);
    }
    return x;
  }
}

template <class T>
void widen_all(const T* from, int64_t count, float* to) {
  for_each_vector(count, [=](int64_t i, auto lanes)
                             HWY_ATTR { store(load_as_float(from + i, lanes), to + i, lanes); });
}

/// `value`, with `filler` in the lanes past `lanes`.
HWY_INLINE VF or_filler(VF value, Whole, VF) { return value; }
HWY_INLINE VF or_filler(VF value, int64_t lanes, VF filler) {
  return hn::IfThenElse(hn::FirstN(kF, lanes), value, filler);
}

/// Propagates NaN, which hn::Min and hn::Max do only on some processors.
HWY_INLINE VF clamp(VF x, VF low, VF high) {
#if HWY_ARCH_X86
  return hn::Min(high, hn::Max(low, x));  // x86 returns the second operand if either is NaN.
#else
  return hn::IfThenElse(hn::IsNaN(x), x, hn::Min(high, hn::Max(low, x)));
#endif
}

/// NaN if either is.
template <class V>
HWY_INLINE V maximum(V a, V b) {
  if constexpr (HWY_ARCH_X86) return hn::IfThenElse(hn::IsNaN(b), b, hn::Max(b, a));
  return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(b)), b, a);
}
template <class V>
HWY_INLINE V minimum(V a, V b) {
  if constexpr (HWY_ARCH_X86) return hn::IfThenElse(hn::IsNaN(b), b, hn::Min(b, a));
  return hn::IfThenElse(hn::Or(hn::Lt(b, a), hn::IsNaN(b)), b, a);
}

/// Adding this to a float below 2^22 rounds it to an integer, held in the sum's low bits.
inline constexpr float kRounder = 0x1.8p23F;

/// Stores uint8 codes for kRounder plus quotients that lie from -zero_point to 255 - zero_point.
template <class Count>
HWY_INLINE void store_rounded_codes(VF rounded, VI zero_point, uint8_t* to, Count lanes) {
  const VI codes = hn::Add(hn::BitCast(kI, rounded), zero_point);
  const hn::RebindToUnsigned<Floats> words;
  store(hn::TruncateTo(hn::Rebind<uint8_t, Floats>(), hn::BitCast(words, codes)), to, lanes);
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
