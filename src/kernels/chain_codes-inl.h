// A chain's steps that make or read 8-bit codes.
#if defined(NARROWCAST_CHAIN_CODES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef NARROWCAST_CHAIN_CODES_INL_H
#undef NARROWCAST_CHAIN_CODES_INL_H
#else
#define NARROWCAST_CHAIN_CODES_INL_H
#endif

#include <bit>

#include "kernels/chain_slots-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {
namespace {  // NOLINT(*-anonymous-namespace-in-header, *-namespaces): only one file includes it.

// NaN becomes `low`.
HWY_INLINE VF bounded(VF x, VF low, VF high) {
  // x86 returns the second operand if either is NaN.
  return hn::Min(HWY_ARCH_X86 ? hn::Max(x, low) : hn::IfThenElse(hn::Gt(x, low), x, low), high);
}

// Calls `run(quotient, scales, zeros)`, whose first divides by the scales and bounds the result to
// about 512 either way. A product with the reciprocal alone would break ties differently. One
// correction makes it exact, as Brisebarre, Muller and Raina showed for divisors known in advance.
template <class Run>
HWY_INLINE void with_quotients(const Slot* slots, const Run& run) {
  const FloatSlot scales(slots[0]);
  const FloatSlot zeros(slots[1]);
  const float scale = *scales.data;
  if (HWY_NATIVE_FMA && scales.step == 0 && zeros.step == 0 && scale > 1e-25F && scale < 1e25F) {
    const VF divisor = splat(scale);
    const VF inverse = splat(1 / scale);
    const VF limit = splat(512 * scale);
    const auto quotient = [=](VF x, int64_t, auto) HWY_ATTR __attribute__((always_inline)) {
      x = bounded(x, hn::Neg(limit), limit);
      const VF rough = hn::Mul(x, inverse);
      return hn::MulAdd(hn::NegMulAdd(rough, divisor, x), inverse, rough);
    };
    return run(quotient, UniformSlot{divisor}, UniformSlot{zeros.at(0, Whole{})});
  }
  const auto quotient = [=](VF x, int64_t i, auto lanes) HWY_ATTR __attribute__((always_inline)) {
    return bounded(hn::Div(x, scales.at(i, lanes)), splat(-512), splat(512));
  };
  run(quotient, scales, zeros);
}

// Stores `codes(offset, lanes)`, which are int32, with saturation.
template <class Code, class Codes>
HWY_INLINE void store_codes(Code* to, int64_t count, const Codes codes) {
  constexpr hn::Repartition<int16_t, Floats> kShorts;
  constexpr hn::Repartition<Code, Floats> kBytes;
  const auto pair = [&](int64_t i) HWY_ATTR __attribute__((always_inline)) {
    return hn::ReorderDemote2To(kShorts, codes(i, Whole{}), codes(i + kLanes, Whole{}));
  };
  // Each block of 16 bytes is narrowed apart, and so gets four codes from each vector.
  const VI lane = hn::Iota(kI, 0);
  constexpr int kBlocks = kLanes / 4;
  const auto order =
      hn::IndicesFromVec(kI, hn::Add(hn::ShiftLeft<2>(hn::And(lane, hn::Set(kI, kBlocks - 1))),
                                     hn::ShiftRight<std::countr_zero(unsigned{kBlocks})>(lane)));
  int64_t done = 0;
  for (; done + (4 * kLanes) <= count; done += 4 * kLanes) {
    const auto mixed = hn::ReorderDemote2To(kBytes, pair(done), pair(done + (2 * kLanes)));
    hn::StoreU(hn::BitCast(kBytes, hn::TableLookupLanes(hn::BitCast(kI, mixed), order)), kBytes,
               to + done);
  }
  for_each_vector(count - done, [&](int64_t i, auto lanes) HWY_ATTR __attribute__((always_inline)) {
    store(hn::DemoteTo(hn::Rebind<Code, Floats>(), codes(done + i, lanes)), to + done + i, lanes);
  });
}

template <class Code>
void quantize_step(const Slot* operands, void* result, int64_t count, const Chain&) {
  const auto* from = static_cast<const float*>(operands[0].data);
  with_quotients(operands + 1, [=](auto quotient, auto, auto zeros) HWY_ATTR {
    store_codes(static_cast<Code*>(result), count,
                [=](int64_t i, auto lanes) HWY_ATTR __attribute__((always_inline)) {
                  const VF rounded =
                      hn::Add(quotient(load(from + i, lanes), i, lanes), splat(kRounder));
                  const VF zero = hn::Sub(splat(kRounder), zeros.at(i, lanes));
                  return hn::Sub(hn::BitCast(kI, rounded), hn::BitCast(kI, zero));
                });
  });
}

inline void fake_quantize_step(const Slot* operands, void* result, int64_t count, const Chain&) {
  const auto* from = static_cast<const float*>(operands[0].data);
  with_quotients(operands + 1, [=](auto quotient, auto scales, auto zeros) HWY_ATTR {
    for_each_vector(count, [=](int64_t i, auto lanes) HWY_ATTR __attribute__((always_inline)) {
      const VF low = hn::Neg(zeros.at(i, lanes));
      const VF units =
          bounded(quotient(load(from + i, lanes), i, lanes), low, hn::Add(low, splat(255)));
      store(hn::Mul(hn::Sub(hn::Add(units, splat(kRounder)), splat(kRounder)), scales.at(i, lanes)),
            static_cast<float*>(result) + i, lanes);
    });
  });
}

template <class Code>
void dequantize_step(const Slot* operands, void* result, int64_t count, const Chain&) {
  const auto* codes = static_cast<const Code*>(operands[0].data);
  with_parameters(operands + 1, [=](auto scales, auto zeros) HWY_ATTR {
    for_each_vector(count, [=](int64_t i, auto lanes) HWY_ATTR __attribute__((always_inline)) {
      const VF centred = hn::Sub(load_as_float(codes + i, lanes), zeros.at(i, lanes));
      store(hn::Mul(centred, scales.at(i, lanes)), static_cast<float*>(result) + i, lanes);
    });
  });
}

// The first operand holds codes or floats, and the second codes. For two of codes, the caller has
// seen to it that no result leaves the range in which kRounder works.
template <bool Multiplies, class First>
void quantized_arithmetic(const Slot* operands, void* result, int64_t count, const Chain& chain) {
  const auto* a = static_cast<const First*>(operands[0].data);
  const auto* b = static_cast<const uint8_t*>(operands[1].data);
  const auto& [first, second, last] = chain.maps;
  const double gains[] = {double{first.scale} / last.scale, double{second.scale} / last.scale};
  const auto all = [](double value) HWY_ATTR { return splat(static_cast<float>(value)); };
  const VF gain_a = all(Multiplies ? gains[0] * second.scale : gains[0]);
  const VF gain_b = all(gains[1]);
  const VF zero_a = all(first.zero_point);
  const VF zero_b = all(second.zero_point);
  const VF offset = all(-(gains[0] * first.zero_point) - (gains[1] * second.zero_point));
  const VI shift = hn::Sub(hn::Set(kI, last.zero_point), hn::BitCast(kI, splat(kRounder)));
  store_codes(
      static_cast<uint8_t*>(result), count,
      [=](int64_t i, auto lanes) HWY_ATTR __attribute__((always_inline)) {
        const VF x = load_as_float(a + i, lanes);
        const VF y = load_as_float(b + i, lanes);
        const VF any = Multiplies ? hn::Mul(hn::Mul(hn::Sub(x, zero_a), hn::Sub(y, zero_b)), gain_a)
                                  : hn::MulAdd(x, gain_a, hn::MulAdd(y, gain_b, offset));
        const VF units = std::is_same_v<First, float> ? bounded(any, splat(-512), splat(512)) : any;
        return hn::Add(hn::BitCast(kI, hn::Add(units, splat(kRounder))), shift);
      });
}

// A shuffle looks up 16 entries, and gives zero for a negative index. So each half of the table is
// held as the differences of its rows, which add up to the wanted row as the index counts down.
inline void look_up_step(const Slot* operands, void* result, int64_t count, const Chain& chain) {
  const auto* codes = static_cast<const uint8_t*>(operands[0].data);
  auto* to = static_cast<uint8_t*>(result);
  const uint8_t* table = chain.table.data();
  int64_t done = 0;
#if HWY_TARGET != HWY_SSE2 && HWY_TARGET != HWY_EMU128 && HWY_TARGET != HWY_SCALAR
  constexpr hn::Repartition<int8_t, Floats> kBytes;
  const auto row = [=](int64_t index) HWY_ATTR {
    return hn::LoadDup128(kBytes, reinterpret_cast<const int8_t*>(table) + (16 * index));
  };
  hn::Vec<decltype(kBytes)> rows[16];
  for (int i = 0; i < 16; ++i) rows[i] = i % 8 == 0 ? row(i) : hn::Xor(row(i), row(i - 1));
  for (; done + (4 * kLanes) <= count; done += 4 * kLanes) {
    const auto whole = hn::LoadU(kBytes, reinterpret_cast<const int8_t*>(codes) + done);
    auto index = hn::And(whole, hn::Set(kBytes, 127));
    auto low = hn::Zero(kBytes);
    auto high = hn::Zero(kBytes);
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i, index = hn::Sub(index, hn::Set(kBytes, 16))) {
      // Only x86 ignores the bits between an index and its sign.
      const auto place = HWY_ARCH_X86 ? index : hn::And(index, hn::Set(kBytes, -113));
      low = hn::Xor(low, hn::TableLookupBytesOr0(rows[i], place));
      high = hn::Xor(high, hn::TableLookupBytesOr0(rows[8 + i], place));
    }
    hn::StoreU(hn::IfNegativeThenElse(whole, high, low), kBytes,
               reinterpret_cast<int8_t*>(to) + done);
  }
#endif
  for (; done < count; ++done) to[done] = table[codes[done]];
}

}  // namespace
}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
