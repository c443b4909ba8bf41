// Vector fp32 functions, each within a few units in the last place over all floats.
// The polynomials are minimax fits in relative error.
#if defined(NARROWCAST_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef NARROWCAST_MATH_INL_H
#undef NARROWCAST_MATH_INL_H
#else
#define NARROWCAST_MATH_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>

#include <limits>
#include <numbers>

#include "kernels/functions.h"
#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// Coefficients from the constant term up.
template <class... Rest>
HWY_INLINE VF polynomial(VF x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(first);
  } else {
    return hn::MulAdd(polynomial(x, rest...), x, splat(first));
  }
}

/// For magnitudes up to ln(2) / 2.
HWY_INLINE VF exp_near_zero(VF x) {
  return polynomial(x, 1, 1.0F, 0.499999935F, 0.166665207F, 0.0416683875F, 0.00836871137F,
                    0.00138146098F);
}

HWY_INLINE VF exp(VF x) {
  // NOLINTNEXTLINE(modernize-use-std-numbers): cut short, so that its products are exact.
  constexpr float kLn2High = 0x1.62e4p-1F;
  constexpr auto kLn2Low = static_cast<float>(std::numbers::ln2 - kLn2High);
  x = clamp(x, splat(-104), splat(89));
  const VF shifted = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), splat(kRounder));
  const VF n = hn::Sub(shifted, splat(kRounder));
  const VF r = hn::NegMulAdd(n, splat(kLn2Low), hn::NegMulAdd(n, splat(kLn2High), x));
  const VF near_one = exp_near_zero(r);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  return hn::MulByFloorPow2(near_one, n);
#else
  // Scale in two steps, as 2^n itself may be out of range where the result is not.
  const VI exponent = hn::Sub(hn::BitCast(kI, shifted), hn::BitCast(kI, splat(kRounder)));
  const VI half = hn::ShiftRight<1>(exponent);
  const VI bias = hn::Set(kI, 127);
  const VF first = hn::BitCast(kF, hn::ShiftLeft<23>(hn::Add(half, bias)));
  const VF second = hn::BitCast(kF, hn::ShiftLeft<23>(hn::Add(hn::Sub(exponent, half), bias)));
  return hn::Mul(hn::Mul(near_one, first), second);
#endif
}

HWY_INLINE VF log(VF x) {
  const auto ordinary = hn::And(hn::Gt(x, hn::Zero(kF)), hn::Lt(x, splat(kInfinity)));
  // The square root is NaN below zero, and keeps infinity and NaN.
  const VF special = hn::IfThenElse(hn::Eq(x, hn::Zero(kF)), splat(-kInfinity), hn::Sqrt(x));
  return hn::IfThenElse(ordinary, hn::Log(kF, x), special);
}

HWY_INLINE VF erf(VF x) {
  constexpr float kSaturation = 3.92F;  // From here on erf rounds to one.
  const VF t = hn::Min(hn::Mul(x, x), splat(kSaturation * kSaturation));
  const VF p = polynomial(t, 1.12837915F, 0.190406754F, 0.052748756F, 0.00376562734F,
                          0.000284882576F, 2.05007997e-06F);
  const VF q =
      polynomial(t, 1, 0.502076333F, 0.114109225F, 0.0149692385F, 0.00116253728F, 3.80916322e-05F);
  // Rounding may pass one a little before that, which would turn the sign of 1 + erf(x).
  return clamp(hn::Div(hn::Mul(x, p), q), splat(-1), splat(1));
}

HWY_INLINE VF tanh(VF x) { return hn::IfThenElse(hn::IsNaN(x), x, hn::Tanh(kF, x)); }

/// numerator * sigmoid(x).
HWY_INLINE VF times_sigmoid(VF numerator, VF x) {
  return hn::Div(numerator, hn::Add(splat(1), exp(hn::Neg(x))));
}

template <Unary Function>
HWY_INLINE VF evaluate(VF x) {
  using enum Unary;
  if constexpr (Function == kAbs) return hn::Abs(x);
  if constexpr (Function == kCeil) return hn::Ceil(x);
  if constexpr (Function == kErf) return erf(x);
  if constexpr (Function == kExp) return exp(x);
  if constexpr (Function == kFloor) return hn::Floor(x);
  if constexpr (Function == kLog) return log(x);
  if constexpr (Function == kNegate) return hn::Neg(x);
  if constexpr (Function == kReciprocal) return hn::Div(splat(1), x);
  if constexpr (Function == kRound) return hn::Round(x);
  if constexpr (Function == kSigmoid) return times_sigmoid(splat(1), x);
  if constexpr (Function == kSilu) return times_sigmoid(x, x);
  if constexpr (Function == kSqrt) return hn::Sqrt(x);
  if constexpr (Function == kTanh) return tanh(x);
  if constexpr (Function == kHardSwish) {
    return hn::Mul(x, clamp(hn::MulAdd(x, splat(1.0F / 6), splat(0.5F)), splat(0), splat(1)));
  }
  if constexpr (Function == kGeluErf) {
    const VF half = hn::Mul(x, splat(0.5F));
    return hn::MulAdd(half, erf(hn::Mul(x, splat(std::numbers::sqrt2_v<float> / 2))), half);
  }
  if constexpr (Function == kGeluTanh) {
    // (1 + tanh(u)) / 2 is sigmoid(2u).
    constexpr auto kSlope = static_cast<float>(2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
    return times_sigmoid(x, hn::Mul(x, polynomial(hn::Mul(x, x), kSlope, kSlope * 0.044715F)));
  }
  return x;
}

template <Binary Function>
HWY_INLINE VF evaluate(VF a, VF b) {
  using enum Binary;
  if constexpr (Function == kAdd) return hn::Add(a, b);
  if constexpr (Function == kSubtract) return hn::Sub(a, b);
  if constexpr (Function == kMultiply) return hn::Mul(a, b);
  if constexpr (Function == kDivide) return hn::Div(a, b);
  if constexpr (Function == kMaximum) return maximum(a, b);
  return minimum(a, b);
}

/// Calls `visitor.operator()<Function>()` for the enumerator that equals `function`.
template <auto Last, class Visitor>
HWY_INLINE void visit_up_to(decltype(Last) function, const Visitor& visitor) {
  if (function == Last) {
    visitor.template operator()<Last>();
  } else if constexpr (static_cast<int>(Last) > 0) {
    visit_up_to<static_cast<decltype(Last)>(static_cast<int>(Last) - 1)>(function, visitor);
  }
}

/// `from` and `to` may be the same.
template <Unary Function>
HWY_INLINE void apply_all(const float* from, float* to, int64_t count) {
  // All loads come before the stores, so that the compiler may interleave the work between.
  int64_t done = 0;
  for (; done + (4 * kLanes) <= count; done += 4 * kLanes) {
    VF x[4];
#pragma GCC unroll 4
    for (int v = 0; v < 4; ++v) x[v] = evaluate<Function>(load(from + done + (v * kLanes)));
#pragma GCC unroll 4
    for (int v = 0; v < 4; ++v) store(x[v], to + done + (v * kLanes));
  }
  for (; done < count; done += kLanes) {
    const int64_t lanes = std::min(kLanes, count - done);
    store(evaluate<Function>(load(from + done, lanes)), to + done, lanes);
  }
}

HWY_MAYBE_UNUSED static void apply(Unary function, const float* from, float* to, int64_t count) {
  visit_up_to<Unary::kTanh>(
      function, [=]<Unary Function>() HWY_ATTR { apply_all<Function>(from, to, count); });
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
