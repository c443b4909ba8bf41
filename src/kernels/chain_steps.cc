#include "kernels/chain_steps.h"

#include <cmath>
#include <numbers>

#include "base/errors.h"
#include "formats/elements.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/chain_steps.cc"
#include <hwy/foreach_target.h>

#include "kernels/chain_codes-inl.h"
#include "kernels/chain_integers-inl.h"
#include "kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {
namespace {

template <Unary Function>
void float_function(const Slot* operands, void* to, int64_t count, const Chain&) {
  apply_all<Function>(static_cast<const float*>(operands[0].data), static_cast<float*>(to), count);
}

template <class At>
HWY_INLINE void store_all(void* result, int64_t count, const At at) {
  auto* to = static_cast<float*>(result);
  int64_t i = 0;
  if (count >= kLanes) {
    // The last vector overlaps the one before, as a masked store is slow on some processors. It is
    // computed first, in case the result is an operand.
    const VF last = at(count - kLanes, Whole{});
#pragma GCC unroll 2
    for (; i + kLanes < count; i += kLanes) store(at(i, Whole{}), to + i);
    store(last, to + count - kLanes);
  } else {
    store(at(0, count), to, count);
  }
}

template <VF (*Function)(VF, VF)>
void float_arithmetic(const Slot* operands, void* result, int64_t count, const Chain&) {
  const FloatSlot a(operands[0]);
  const FloatSlot b(operands[1]);
  store_all(result, count, [=](int64_t i, auto lanes) HWY_ATTR {
    return Function(a.at(i, lanes), b.at(i, lanes));
  });
}

void multiply_add(const Slot* operands, void* result, int64_t count, const Chain&) {
  const FloatSlot a(operands[0]);
  const FloatSlot b(operands[1]);
  const FloatSlot c(operands[2]);
  store_all(result, count, [=](int64_t i, auto lanes) HWY_ATTR {
    return hn::Add(hn::Mul(a.at(i, lanes), b.at(i, lanes)), c.at(i, lanes));
  });
}

HWY_INLINE VF leak(VF x, VF slope) {
  return hn::Add(maximum(splat(0), x), hn::Mul(minimum(splat(0), x), slope));
}

// `value`, with `compute(lane)` in those of the first `lanes` that are not plain.
template <class Compute>
HWY_INLINE VF or_computed(VF value, hn::Mask<Floats> is_plain, int64_t lanes,
                          const Compute& compute) {
  auto left = hn::AndNot(is_plain, hn::FirstN(kF, lanes));
  while (!hn::AllFalse(kF, left)) {
    const auto first = hn::SetOnlyFirst(left);
    value = hn::IfThenElse(first, splat(compute(hn::FindKnownFirstTrue(kF, left))), value);
    left = hn::AndNot(first, left);
  }
  return value;
}

// Highway's are right up to 39,000, but for the sign of a zero.
template <bool Cosine>
void sine(const Slot* operands, void* result, int64_t count, const Chain&) {
  const auto* from = static_cast<const float*>(operands[0].data);
  for_each_vector(count, [=](int64_t i, auto lanes) HWY_ATTR {
    const VF x = load(from + i, lanes);
    const VF y = Cosine ? hn::Cos(kF, x) : hn::IfThenElse(hn::Eq(x, splat(0)), x, hn::Sin(kF, x));
    const auto exact = [=](int64_t j) {
      return Cosine ? std::cos(from[i + j]) : std::sin(from[i + j]);
    };
    store(or_computed(y, hn::Lt(hn::Abs(x), splat(39'000)), lanes, exact),
          static_cast<float*>(result) + i, lanes);
  });
}

void arc_tangent(const Slot* operands, void* result, int64_t count, const Chain&) {
  const FloatSlot from(operands[0]);
  for_each_vector(count, [=](int64_t i, auto lanes) HWY_ATTR {
    const VF x = from.at(i, lanes);
    const VF angle = hn::Atan(kF, hn::Min(hn::Max(x, splat(-1e30F)), splat(1e30F)));
    store(hn::IfThenElse(hn::IsNaN(x), x, angle), static_cast<float*>(result) + i, lanes);
  });
}

using Doubles = hn::Repartition<double, Floats>;
using VD = hn::Vec<Doubles>;

// The sum of x^i * coefficient(i), for i below `Count`.
template <int Count, class Coefficient>
HWY_INLINE VD series(VD x, Coefficient coefficient) {
  VD sum = hn::Set(Doubles(), coefficient(Count - 1));
#pragma GCC unroll 16
  for (int i = Count - 2; i >= 0; --i) sum = hn::MulAdd(sum, x, hn::Set(Doubles(), coefficient(i)));
  return sum;
}

constexpr auto kSeriesOfExp2 = [] {
  std::array<double, 9> terms{1};
  for (int i = 1; i < 9; ++i) terms[i] = terms[i - 1] * std::numbers::ln2 / i;
  return terms;
}();

// (2^twos * rest)^y for a `rest` near one, with some digits more than fp32 has.
HWY_INLINE VD raised(VD twos, VD rest, VD y) {
  const auto all = [](double value) HWY_ATTR { return hn::Set(Doubles(), value); };
  const VD s = hn::Div(hn::Sub(rest, all(1)), hn::Add(rest, all(1)));
  const VD odd = series<6>(hn::Mul(s, s),
                           [](int i) HWY_ATTR { return 2 * std::numbers::log2e / ((2 * i) + 1); });
  const VD log2 = hn::Clamp(hn::Mul(y, hn::MulAdd(s, odd, twos)), all(-200), all(200));
  const VD rounder = all(0x1.8p52 + 1023);  // A sum's low bits then hold a double's exponent.
  const VD shifted = hn::Add(log2, rounder);
  const VD near_one = series<9>(hn::Sub(log2, hn::Sub(shifted, rounder)),
                                [](int i) HWY_ATTR { return kSeriesOfExp2[i]; });
  const auto bits = hn::BitCast(hn::RebindToSigned<Doubles>(), shifted);
  return hn::Mul(near_one, hn::BitCast(Doubles(), hn::ShiftLeft<52>(bits)));
}

// For a positive, normal base. In FP64, so that a power that fp32 holds, such as 10^3, is exact.
HWY_INLINE VF power_of_positive(VF base, VF y) {
  const VI bits = hn::BitCast(kI, base);
  const VI twos =
      hn::ShiftRight<23>(hn::Sub(bits, hn::BitCast(kI, splat(std::numbers::sqrt2_v<float> / 2))));
  const VF rest = hn::BitCast(kF, hn::Sub(bits, hn::ShiftLeft<23>(twos)));
  const auto on_half = [&](const auto& widen) HWY_ATTR __attribute__((always_inline)) {
    return hn::DemoteTo(hn::Half<Floats>(),
                        raised(widen(hn::ConvertTo(kF, twos)), widen(rest), widen(y)));
  };
  return hn::Combine(kF, on_half([](VF x) HWY_ATTR { return hn::PromoteUpperTo(Doubles(), x); }),
                     on_half([](VF x) HWY_ATTR { return hn::PromoteLowerTo(Doubles(), x); }));
}

void power(const Slot* operands, void* result, int64_t count, const Chain&) {
  const FloatSlot bases(operands[0]);
  const FloatSlot exponents(operands[1]);
  for_each_vector(count, [=](int64_t i, auto lanes) HWY_ATTR {
    const VF base = bases.at(i, lanes);
    const VF y = exponents.at(i, lanes);
    const auto is_whole = [](VF x) HWY_ATTR { return hn::Eq(x, hn::Floor(x)); };
    const auto is_zero = hn::Eq(base, splat(0));
    const auto is_normal = hn::And(hn::IsFinite(base), hn::Ge(hn::Abs(base), splat(0x1p-126F)));
    const auto is_plain =
        hn::And(hn::And(hn::IsFinite(y), hn::Or(hn::Not(hn::IsNegative(base)), is_whole(y))),
                hn::Or(is_normal, hn::And(is_zero, hn::Gt(y, splat(0)))));
    const VF size = hn::IfThenZeroElse(is_zero, power_of_positive(hn::Abs(base), y));
    const VF signed_size =
        hn::IfThenElse(is_whole(hn::Mul(y, splat(0.5F))), size, hn::CopySignToAbs(size, base));
    const auto exact = [=](int64_t j) {
      return std::pow(bases.data[(i + j) * bases.step], exponents.data[(i + j) * exponents.step]);
    };
    store(or_computed(signed_size, is_plain, lanes, exact), static_cast<float*>(result) + i, lanes);
  });
}

// As convert_element does it.
template <class To>
void truncate(const Slot* operands, void* result, int64_t count, const Chain&) {
  const auto* from = static_cast<const float*>(operands[0].data);
  auto* to = static_cast<To*>(result);
  constexpr auto kLowest =
      static_cast<float>(std::max<int64_t>(std::numeric_limits<To>::min(), -2e9));
  constexpr auto kHighest =
      static_cast<float>(std::min<int64_t>(std::numeric_limits<To>::max(), 2e9));
  int outside = 0;
  for (int64_t i = 0; i < count; ++i)
    outside |= (from[i] >= kLowest ? 0 : 1) | (from[i] <= kHighest ? 0 : 1);
  if (outside == 0) {
    for (int64_t i = 0; i < count; ++i) to[i] = static_cast<To>(static_cast<int32_t>(from[i]));
  } else {
    std::transform(from, from + count, to, convert_element<To, float>);
  }
}

template <bool Multiplies>
ChainStep quantized_step(DType first) {
  return {first == DType::kF32 ? quantized_arithmetic<Multiplies, float>
                               : quantized_arithmetic<Multiplies, uint8_t>,
          2, 2};
}

ChainStep float_step(const Chain::Instruction& instruction) {
  ChainStep step{};
  if (const auto* unary = std::get_if<Unary>(&instruction.function)) {
    visit_up_to<Unary::kTanh>(*unary,
                              [&]<Unary F>() HWY_ATTR { step = {float_function<F>, 1, 1}; });
  } else {
    visit_up_to<Binary::kMinimum>(std::get<Binary>(instruction.function), [&]<Binary F>() HWY_ATTR {
      step = {float_arithmetic<evaluate<F>>, 2, 0};
    });
  }
  return step;
}

}  // namespace

ChainStep find_step(const Chain::Instruction& instruction) {
  const auto* operation = std::get_if<Operation>(&instruction.function);
  if (!operation)
    return instruction.from == DType::kF32 ? float_step(instruction) : plain_step(instruction);
  switch (*operation) {
    case Operation::kSin:
      return {sine<false>, 1, 1};
    case Operation::kCos:
      return {sine<true>, 1, 1};
    case Operation::kAtan:
      return {arc_tangent, 1, 0};
    case Operation::kMultiplyAdd:
      return {multiply_add, 3, 0};
    case Operation::kLeak:
      return {float_arithmetic<leak>, 2, 0};
    case Operation::kPower:
      return {power, 2, 0};
    case Operation::kQuantize:
      return {instruction.to == DType::kU8 ? quantize_step<uint8_t> : quantize_step<int8_t>, 3, 1};
    case Operation::kDequantize:
      return {instruction.from == DType::kU8 ? dequantize_step<uint8_t> : dequantize_step<int8_t>,
              3, 1};
    case Operation::kFakeQuantize:
      return {fake_quantize_step, 3, 1};
    case Operation::kQuantizedSum:
      return quantized_step<false>(instruction.from);
    case Operation::kQuantizedProduct:
      return quantized_step<true>(instruction.from);
    case Operation::kLookUp:
      return {look_up_step, 1, 1};
    case Operation::kCast:
      if (instruction.from != DType::kF32 || instruction.to == DType::kBool) break;
      return visit_integer(instruction.to,
                           []<class To>() { return ChainStep{truncate<To>, 1, 1}; });
    default:
      break;
  }
  return plain_step(instruction);
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "kernels/dispatch.h"

namespace narrowcast::kernels {

HWY_EXPORT(find_step);

ChainStep step_for(const Chain::Instruction& instruction) {
  return NARROWCAST_DISPATCH(find_step)(instruction);
}

}  // namespace narrowcast::kernels
#endif
