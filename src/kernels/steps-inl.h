// One step of a product in each arithmetic: a cell of a row, times a vector of cells of weights.
// Vectors are held as floats only so that one loop serves all kinds of step.
#if defined(NARROWCAST_STEPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef NARROWCAST_STEPS_INL_H
#undef NARROWCAST_STEPS_INL_H
#else
#define NARROWCAST_STEPS_INL_H
#endif

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {

using Shorts = hn::Repartition<int16_t, Floats>;
using UnsignedBytes = hn::Repartition<uint8_t, Floats>;
using SignedBytes = hn::Repartition<int8_t, Floats>;

/// A step may prepare each row and each vector of weights once, for all of a tile's sums.
template <class T>
struct StepOf {
  using Element = T;
  /// What row() takes from each element.
  static constexpr int32_t kRowOffset = 0;
  static HWY_INLINE VF row(float cell) { return splat(cell); }
  static HWY_INLINE VF weights(VF cells) { return cells; }
};

struct FloatStep : StepOf<float> {
  static HWY_INLINE VF add(VF sum, VF row, VF weights) { return hn::MulAdd(row, weights, sum); }
};

/// One instruction in NEON_BF16. Elsewhere it is emulated, and slower than fp32.
struct Bf16Step : StepOf<hwy::bfloat16_t> {
  static HWY_INLINE VF add(VF sum, VF row, VF weights) {
    constexpr hn::Repartition<hwy::bfloat16_t, Floats> kHalves;
    VF other = hn::Zero(kF);
    sum = hn::ReorderWidenMulAccumulate(kF, hn::BitCast(kHalves, row),
                                        hn::BitCast(kHalves, weights), sum, other);
    return hn::RearrangeToOddPlusEven(sum, other);
  }
};

/// With one instruction, which not every processor of the target need have.
template <class Element>
struct DotStep;

/// Whether DotStep serves for integers on every processor of this target, or on some.
inline constexpr bool kIsAvx = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;
template <class Element>
inline constexpr bool kMayHaveDots =
    kIsAvx || (HWY_TARGET_IS_NEON && HWY_ARCH_ARM_A64 && sizeof(Element) == 1);
template <class Element>
inline constexpr bool kHasDots =
    kMayHaveDots<Element> && (kIsAvx ? HWY_TARGET <= HWY_AVX3_DL : HWY_TARGET == HWY_NEON_BF16);

#if HWY_TARGET_IS_NEON && HWY_ARCH_ARM_A64

// For an instruction that reads one lane, so that the others need not be filled.
HWY_INLINE VF in_first_lane(float cell) {
  VF cells;
  asm("" : "=w"(cells.raw) : "0"(cell));
  return cells;
}

// Arm multiplies bytes that are both signed, so the rows' are moved down by 128.
struct SignedRows : StepOf<uint8_t> {
  static constexpr int32_t kRowOffset = 128;
  static HWY_INLINE VF moved_down(VF cells) {
    return hn::Xor(cells, hn::BitCast(kF, hn::Set(UnsignedBytes(), 0x80)));
  }
};

template <>
struct DotStep<uint8_t> : SignedRows {
  static HWY_INLINE VF row(float cell) { return moved_down(in_first_lane(cell)); }
  static HWY_INLINE VF add(VF sum, VF row, VF weights) {
    asm(".arch_extension dotprod\nsdot %0.4s, %2.16b, %1.4b[0]"
        : "+w"(sum.raw)
        : "w"(row.raw), "w"(weights.raw));
    return sum;
  }
};

/// The first halves of all cells, and then their second halves. A widening product reads half a
/// vector, and so then has something for each column.
HWY_INLINE VF by_halves(VF cells) {
  const auto order = hn::Dup128VecFromValues(UnsignedBytes(), 0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7,
                                             10, 11, 14, 15);
  return hn::BitCast(kF, hn::TableLookupBytes(hn::BitCast(UnsignedBytes(), cells), order));
}

template <bool SevenBits>
struct WideningStep : SignedRows {
  static HWY_INLINE VF row(float cell) { return by_halves(moved_down(splat(cell))); }
  static HWY_INLINE VF weights(VF cells) { return by_halves(cells); }
  static HWY_INLINE VF add(VF sum, VF row, VF weights) {
    const int8x16_t a = hn::BitCast(SignedBytes(), row).raw;
    const int8x16_t b = hn::BitCast(SignedBytes(), weights).raw;
    const int32x4_t before = hn::BitCast(kI, sum).raw;
    const int16x8_t first = vmull_s8(vget_low_s8(a), vget_low_s8(b));
    return hn::BitCast(
        kF, VI(SevenBits ? vpadalq_s16(before, vmlal_high_s8(first, a, b))
                         : vpadalq_s16(vpadalq_s16(before, first), vmull_high_s8(a, b))));
  }
};

using ByteStep = WideningStep<false>;
using SevenBitStep = WideningStep<true>;

struct PairStep : StepOf<int16_t> {
  static HWY_INLINE VF row(float cell) { return in_first_lane(cell); }
  static HWY_INLINE VF weights(VF cells) { return by_halves(cells); }
  static HWY_INLINE VF add(VF sum, VF row, VF weights) {
    const int16x8_t a = hn::BitCast(Shorts(), row).raw;
    const int16x8_t b = hn::BitCast(Shorts(), weights).raw;
    const int32x4_t first = vmlal_laneq_s16(hn::BitCast(kI, sum).raw, vget_low_s16(b), a, 0);
    return hn::BitCast(kF, VI(vmlal_high_laneq_s16(first, b, a, 1)));
  }
};

#else

HWY_INLINE VF add_as_integers(VF sum, VI more) {
  return hn::BitCast(kF, hn::Add(hn::BitCast(kI, sum), more));
}

struct ByteStep : StepOf<uint8_t> {
  static HWY_INLINE VF add(VF sum, VF row, VF weights) {
    return hn::BitCast(
        kF, hn::SumOfMulQuadAccumulate(kI, hn::BitCast(UnsignedBytes(), row),
                                       hn::BitCast(SignedBytes(), weights), hn::BitCast(kI, sum)));
  }
};

struct SevenBitStep : StepOf<uint8_t> {
  static HWY_INLINE hn::Vec<Shorts> two_products(VF row, VF weights) {
    return hn::SatWidenMulPairwiseAdd(Shorts(), hn::BitCast(UnsignedBytes(), row),
                                      hn::BitCast(SignedBytes(), weights));
  }
  static HWY_INLINE VF add_short_sums(VF sum, hn::Vec<Shorts> short_sums) {
    return add_as_integers(sum, hn::WidenMulPairwiseAdd(kI, short_sums, hn::Set(Shorts(), 1)));
  }
  static HWY_INLINE VF add(VF sum, VF row, VF weights) {
    return add_short_sums(sum, two_products(row, weights));
  }
};

struct PairStep : StepOf<int16_t> {
  static HWY_INLINE VF add(VF sum, VF row, VF weights) {
    return add_as_integers(sum, hn::WidenMulPairwiseAdd(kI, hn::BitCast(Shorts(), row),
                                                        hn::BitCast(Shorts(), weights)));
  }
};

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2

// With an intrinsic, GCC 12 copies each sum to another register and back.
#if HWY_TARGET == HWY_AVX2
#define NARROWCAST_DOT(name) "%{vex%} " name " %2, %1, %0"
#else
#define NARROWCAST_DOT(name) name " %2, %1, %0"
#endif

template <class Element>
struct DotStep : StepOf<Element> {
  static HWY_INLINE VF add(VF sum, VF row, VF weights) {
    if constexpr (std::is_same_v<Element, uint8_t>) {
      asm(NARROWCAST_DOT("vpdpbusd") : "+v"(sum.raw) : "v"(row.raw), "v"(weights.raw));
    } else if constexpr (std::is_same_v<Element, int16_t>) {
      asm(NARROWCAST_DOT("vpdpwssd") : "+v"(sum.raw) : "v"(row.raw), "v"(weights.raw));
    } else {
      asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(row.raw), "v"(weights.raw));
    }
    return sum;
  }
};

#undef NARROWCAST_DOT
#endif
#endif

/// Takes two steps at once, for weights that keep to formats/short_sums.h.
template <class Step>
struct TwoSteps : StepOf<uint8_t> {
  static HWY_INLINE VF add(VF sum, VF row, VF weights, VF next_row, VF next_weights) {
    const auto next = Step::two_products(next_row, next_weights);
    return Step::add_short_sums(sum, hn::Add(Step::two_products(row, weights), next));
  }
};
using ShortSumStep = TwoSteps<SevenBitStep>;

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
