#include "kernels/chain_steps.h"

#include <cmath>

#include "base/errors.h"
#include "formats/elements.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/chain_steps.cc"
#include <hwy/foreach_target.h>

#include "kernels/chain_integers-inl.h"
#include "kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {
namespace {

static_assert(kLanes <= kMostLanes);

// A slot's fp32, held apart from it so that no store can be taken to change them.
struct FloatSlot {
  explicit FloatSlot(const Slot& slot)
      : data(static_cast<const float*>(slot.data)), step(slot.step) {}
  template <class Count>
  HWY_INLINE VF at(int64_t i, Count lanes) const {
    return load(data + (i * step), lanes);
  }

  const float* data;
  int64_t step;
};

template <Unary Function>
void float_function(const Slot* operands, void* to, int64_t count, const Chain&) {
  apply_all<Function>(static_cast<const float*>(operands[0].data), static_cast<float*>(to), count);
}

template <Binary Function>
void float_arithmetic(const Slot* operands, void* result, int64_t count, const Chain&) {
  const FloatSlot a(operands[0]);
  const FloatSlot b(operands[1]);
  auto* to = static_cast<float*>(result);
  const auto at = [=](int64_t i, auto lanes)
                      HWY_ATTR { return evaluate<Function>(a.at(i, lanes), b.at(i, lanes)); };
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

// Highway's are right up to 39,000.
template <bool Cosine>
void sine(const Slot* operands, void* result, int64_t count, const Chain&) {
  const auto* from = static_cast<const float*>(operands[0].data);
  auto* to = static_cast<float*>(result);
  for_each_vector(count, [=](int64_t i, auto lanes) HWY_ATTR {
    const VF x = load(from + i, lanes);
    if (hn::AllTrue(kF, hn::Lt(hn::Abs(x), splat(39'000)))) {
      store(Cosine ? hn::Cos(kF, x) : hn::Sin(kF, x), to + i, lanes);
    } else {
      for (int64_t j = i; j < i + lanes; ++j)
        to[j] = Cosine ? std::cos(from[j]) : std::sin(from[j]);
    }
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

// The logarithm's error is multiplied by the exponent, so it is taken in two parts: the base's own
// exponent, which is exact, and the rest. That is within a few units for exponents up to eight.
void power(const Slot* operands, void* result, int64_t count, const Chain&) {
  const FloatSlot bases(operands[0]);
  const FloatSlot exponents(operands[1]);
  auto* to = static_cast<float*>(result);
  for_each_vector(count, [=](int64_t i, auto lanes) HWY_ATTR {
    const VF base = bases.at(i, lanes);
    const VF y = exponents.at(i, lanes);
    const VF size = hn::Abs(base);
    const VI twos = hn::ShiftRight<23>(
        hn::Sub(hn::BitCast(kI, size), hn::BitCast(kI, splat(std::numbers::sqrt2_v<float> / 2))));
    const VF rest = hn::BitCast(kF, hn::Sub(hn::BitCast(kI, size), hn::ShiftLeft<23>(twos)));
    const VF product = hn::Mul(y, hn::ConvertTo(kF, twos));
    const VF whole = hn::Round(product);
    const auto is_integer = hn::Eq(y, hn::Round(y));
    const auto is_zero = hn::And(hn::Eq(hn::BitCast(kI, base), hn::Zero(kI)),
                                 hn::RebindMask(kI, hn::Gt(y, splat(0))));
    const auto is_plain =
        hn::And(hn::And(hn::And(hn::Gt(size, splat(1e-37F)), hn::Lt(size, splat(1e38F))),
                        hn::Or(hn::Gt(base, splat(0)), is_integer)),
                hn::And(hn::Le(hn::Abs(y), splat(8)), hn::Lt(hn::Abs(whole), splat(120))));
    if (!HWY_NATIVE_FMA || !hn::AllTrue(kF, hn::Or(is_plain, hn::RebindMask(kF, is_zero)))) {
      for (int64_t j = i; j < i + lanes; ++j)
        to[j] = std::pow(bases.data[j * bases.step], exponents.data[j * exponents.step]);
      return;
    }
    const VF fraction = hn::MulSub(y, hn::ConvertTo(kF, twos), whole);
    const VF near_one =
        exp(hn::MulAdd(y, hn::Log(kF, rest), hn::Mul(fraction, splat(std::numbers::ln2_v<float>))));
    const VI bits = hn::Add(hn::BitCast(kI, near_one), hn::ShiftLeft<23>(hn::NearestInt(whole)));
    const VI sign = hn::And(hn::ShiftLeft<31>(hn::NearestInt(y)), hn::BitCast(kI, base));
    store(hn::BitCast(kF, hn::IfThenZeroElse(is_zero, hn::Or(bits, sign))), to + i, lanes);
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

// Stores `codes(offset, lanes)`, which are int32, with saturation.
template <class Code, class Codes>
HWY_INLINE void store_codes(Code* to, int64_t count, const Codes& codes) {
  constexpr hn::Repartition<int16_t, Floats> kShorts;
  constexpr hn::Repartition<Code, Floats> kBytes;
  const auto pair = [&](int64_t i) HWY_ATTR __attribute__((always_inline)) {
    return hn::OrderedDemote2To(kShorts, codes(i, Whole{}), codes(i + kLanes, Whole{}));
  };
  int64_t done = 0;
  for (; done + (4 * kLanes) <= count; done += 4 * kLanes)
    hn::StoreU(hn::OrderedDemote2To(kBytes, pair(done), pair(done + (2 * kLanes))), kBytes,
               to + done);
  for_each_vector(count - done, [&](int64_t i, auto lanes) HWY_ATTR {
    store(hn::DemoteTo(hn::Rebind<Code, Floats>(), codes(done + i, lanes)), to + done + i, lanes);
  });
}

// NaN becomes the lowest code.
HWY_INLINE VI nearest_code(VF units) {
  const VF above = hn::IfThenElse(hn::Gt(units, splat(-512)), units, splat(-512));
  return hn::Sub(hn::BitCast(kI, hn::Add(hn::Min(above, splat(512)), splat(kRounder))),
                 hn::BitCast(kI, splat(kRounder)));
}

template <class Code>
void quantize_step(const Slot* operands, void* result, int64_t count, const Chain&) {
  const auto* from = static_cast<const float*>(operands[0].data);
  const FloatSlot scales(operands[1]);
  const FloatSlot zeros(operands[2]);
  store_codes(static_cast<Code*>(result), count,
              [=](int64_t i, auto lanes) HWY_ATTR __attribute__((always_inline)) {
                // A true division: a product with the reciprocal would break ties differently.
                const VF units = hn::Div(load(from + i, lanes), scales.at(i, lanes));
                return hn::Add(nearest_code(units), hn::ConvertInRangeTo(kI, zeros.at(i, lanes)));
              });
}

template <class Code>
void dequantize_step(const Slot* operands, void* result, int64_t count, const Chain&) {
  const auto* codes = static_cast<const Code*>(operands[0].data);
  const FloatSlot scales(operands[1]);
  const FloatSlot zeros(operands[2]);
  for_each_vector(count, [=](int64_t i, auto lanes) HWY_ATTR {
    const VF centred = hn::Sub(load_as_float(codes + i, lanes), zeros.at(i, lanes));
    store(hn::Mul(centred, scales.at(i, lanes)), static_cast<float*>(result) + i, lanes);
  });
}

// The caller has seen to it that no sum leaves the range in which kRounder works.
void quantized_sum(const Slot* operands, void* result, int64_t count, const Chain& chain) {
  const auto* a = static_cast<const uint8_t*>(operands[0].data);
  const auto* b = static_cast<const uint8_t*>(operands[1].data);
  const auto& [first, second, sum] = chain.maps;
  const float gains[] = {first.scale / sum.scale, second.scale / sum.scale};
  const VF gain_a = splat(gains[0]);
  const VF gain_b = splat(gains[1]);
  const VF offset = splat(static_cast<float>(-(double{gains[0]} * first.zero_point) -
                                             (double{gains[1]} * second.zero_point)));
  const VI shift = hn::Sub(hn::Set(kI, sum.zero_point), hn::BitCast(kI, splat(kRounder)));
  store_codes(static_cast<uint8_t*>(result), count,
              [=](int64_t i, auto lanes) HWY_ATTR __attribute__((always_inline)) {
                const VF units =
                    hn::MulAdd(load_as_float(a + i, lanes), gain_a,
                               hn::MulAdd(load_as_float(b + i, lanes), gain_b, offset));
                return hn::Add(hn::BitCast(kI, hn::Add(units, splat(kRounder))), shift);
              });
}

ChainStep float_step(const Chain::Instruction& instruction) {
  ChainStep step{};
  if (const auto* unary = std::get_if<Unary>(&instruction.function)) {
    visit_up_to<Unary::kTanh>(*unary,
                              [&]<Unary F>() HWY_ATTR { step = {float_function<F>, 1, 1}; });
  } else {
    visit_up_to<Binary::kMinimum>(std::get<Binary>(instruction.function),
                                  [&]<Binary F>() HWY_ATTR { step = {float_arithmetic<F>, 2, 0}; });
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
    case Operation::kPower:
      return {power, 2, 0};
    case Operation::kQuantize:
      return {instruction.to == DType::kU8 ? quantize_step<uint8_t> : quantize_step<int8_t>, 3, 1};
    case Operation::kDequantize:
      return {instruction.from == DType::kU8 ? dequantize_step<uint8_t> : dequantize_step<int8_t>,
              3, 1};
    case Operation::kQuantizedSum:
      return {quantized_sum, 2, 2};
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
namespace narrowcast::kernels {

HWY_EXPORT(find_step);

ChainStep step_for(const Chain::Instruction& instruction) {
  return HWY_DYNAMIC_DISPATCH(find_step)(instruction);
}

}  // namespace narrowcast::kernels
#endif
