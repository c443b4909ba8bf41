// The innermost loops of every product: a few rows times one panel, with the sums in registers.
#include <cstring>
#include <utility>

#include "kernels/isa.h"
#include "kernels/panels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tiles.cc"
#include <hwy/foreach_target.h>

#include "kernels/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {
namespace {

// Whether x86's dot-product instructions always exist in this target, or do on some processors.
constexpr bool kHasVnni = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL;
constexpr bool kMayHaveVnni = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;

// With an intrinsic, GCC 12 copies each sum to another register and back.
#if HWY_ARCH_X86 && HWY_TARGET == HWY_AVX2
#define NARROWCAST_VNNI(name) "%{vex%} " name " %2, %1, %0"
#else
#define NARROWCAST_VNNI(name) name " %2, %1, %0"
#endif

using Shorts = hn::Repartition<int16_t, Floats>;
using Codes = hn::Repartition<uint8_t, Floats>;
using Weights = hn::Repartition<int8_t, Floats>;

// Vectors are held as floats only so that one loop serves all kinds of step.
HWY_INLINE VF broadcast_cell(const std::byte* from) {
  float cell = 0;
  std::memcpy(&cell, from, sizeof cell);
  return splat(cell);
}

HWY_INLINE VF add_as_integers(VF sum, VI more) {
  return hn::BitCast(kF, hn::Add(hn::BitCast(kI, sum), more));
}

HWY_INLINE hn::Vec<Shorts> two_products(VF row, VF weights) {
  return hn::SatWidenMulPairwiseAdd(Shorts(), hn::BitCast(Codes(), row),
                                    hn::BitCast(Weights(), weights));
}

HWY_INLINE VF add_short_sums(VF sum, hn::Vec<Shorts> short_sums) {
  return add_as_integers(sum, hn::WidenMulPairwiseAdd(kI, short_sums, hn::Set(Shorts(), 1)));
}

struct FloatStep {
  using Element = float;
  static HWY_INLINE VF add(VF sum, VF row, VF weights) { return hn::MulAdd(row, weights, sum); }
};

struct ByteStep {
  using Element = uint8_t;
  static HWY_INLINE VF add(VF sum, VF row, VF weights) {
    return hn::BitCast(
        kF, hn::SumOfMulQuadAccumulate(kI, hn::BitCast(Codes(), row),
                                       hn::BitCast(Weights(), weights), hn::BitCast(kI, sum)));
  }
};

struct SevenBitStep {
  using Element = uint8_t;
  static HWY_INLINE VF add(VF sum, VF row, VF weights) {
    return add_short_sums(sum, two_products(row, weights));
  }
};

// Takes two steps at once.
struct ShortSumStep {
  using Element = uint8_t;
};

struct PairStep {
  using Element = int16_t;
  static HWY_INLINE VF add(VF sum, VF row, VF weights) {
    return add_as_integers(sum, hn::WidenMulPairwiseAdd(kI, hn::BitCast(Shorts(), row),
                                                        hn::BitCast(Shorts(), weights)));
  }
};

template <class Code>
struct VnniStep {
  using Element = Code;
  static HWY_INLINE VF add(VF sum, [[maybe_unused]] VF row, [[maybe_unused]] VF weights) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    if constexpr (sizeof(Code) == 1) {
      asm(NARROWCAST_VNNI("vpdpbusd") : "+v"(sum.raw) : "v"(row.raw), "v"(weights.raw));
    } else {
      asm(NARROWCAST_VNNI("vpdpwssd") : "+v"(sum.raw) : "v"(row.raw), "v"(weights.raw));
    }
#endif
    return sum;
  }
};
#undef NARROWCAST_VNNI

// Calls `visit(offset, count)` for each run of steps that lie side by side in the rows.
template <class Element, class Visit>
HWY_INLINE void for_each_run(const Tile& tile, const Visit& visit) {
  const int64_t* segment = tile.segment;
  for (int64_t left = tile.steps, place = tile.place; left > 0; place = 0) {
    const int64_t count = std::min(left, tile.segment_steps - place);
    visit((*segment++ * int64_t{sizeof(Element)}) + (4 * place), count);
    left -= count;
  }
}

template <class Step, int Rows, int Vectors>
void multiply_tile(const Tile& tile) {
  VF sums[Rows * Vectors];
#pragma GCC unroll 32
  for (int i = 0; i < Rows * Vectors; ++i) {
    sums[i] = tile.accumulate ? load(tile.sums + (i * kLanes)) : hn::Zero(kF);
  }
  const auto* weights = reinterpret_cast<const float*>(tile.weights);
  Stream first = tile.upcoming[0];
  Stream second = tile.upcoming[1];
  const auto fetch = [&]() __attribute__((always_inline)) {
    __builtin_prefetch(std::exchange(first.data, first.data + first.step), 0, 2);
    __builtin_prefetch(std::exchange(second.data, second.data + second.step), 0, 2);
  };
  const std::byte* rows[Rows];
#pragma GCC unroll 8
  for (int row = 0; row < Rows; ++row) rows[row] = tile.rows[row];
  const auto add_step = [&](int64_t offset) HWY_ATTR __attribute__((always_inline)) {
    constexpr int kSteps = std::is_same_v<Step, ShortSumStep> ? 2 : 1;
    if constexpr (kSteps == 2) {
      __builtin_prefetch(std::exchange(first.data, first.data + (2 * first.step)), 0, 2);
    } else if constexpr (Rows <= kTileRows) {
      fetch();  // The tallest tiles are short of loads, and of registers for addresses.
    }
    VF panel[kSteps * Vectors];
#pragma GCC unroll 8
    for (int v = 0; v < kSteps * Vectors; ++v) panel[v] = load(weights + (v * kLanes));
    weights += kSteps * Vectors * kLanes;
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) {
      const VF value = broadcast_cell(rows[row] + offset);
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; ++v) {
        VF& sum = sums[(row * Vectors) + v];
        if constexpr (kSteps == 2) {
          const auto next =
              two_products(broadcast_cell(rows[row] + offset + 4), panel[Vectors + v]);
          sum = add_short_sums(sum, hn::Add(two_products(value, panel[v]), next));
        } else {
          sum = Step::add(sum, value, panel[v]);
        }
      }
    }
    return 4 * kSteps;
  };
  for_each_run<typename Step::Element>(
      tile, [&](int64_t offset, int64_t count) HWY_ATTR __attribute__((always_inline)) {
        for (const int64_t end = offset + (4 * count); offset < end;) offset += add_step(offset);
      });
#pragma GCC unroll 32
  for (int i = 0; i < Rows * Vectors; ++i) store(sums[i], tile.sums + (i * kLanes));
}

// One row, for which memory is the limit: weights are widened as they arrive, and unless
// `InOrder`, two sets of sums take turns so that neither waits for the other.
template <class Weight, bool InOrder, int Vectors>
void multiply_row(const Tile& tile) {
  constexpr int64_t kStepBytes = Vectors * kLanes * sizeof(Weight);
  constexpr int64_t kLookAhead = 8192;
  VF even[Vectors];
  VF odd[Vectors];
#pragma GCC unroll 8
  for (int v = 0; v < Vectors; ++v) {
    even[v] = tile.accumulate ? load(tile.sums + (v * kLanes)) : hn::Zero(kF);
    odd[v] = hn::Zero(kF);
  }
  const auto* weights = reinterpret_cast<const Weight*>(tile.weights);
  const auto add_step = [&](VF* sums, const std::byte* from) HWY_ATTR
      __attribute__((always_inline)) {
        for (int64_t line = 0; line < kStepBytes; line += 64) {
          __builtin_prefetch(reinterpret_cast<const std::byte*>(weights) + kLookAhead + line);
        }
        const VF value = broadcast_cell(from);
#pragma GCC unroll 8
        for (int v = 0; v < Vectors; ++v, weights += kLanes) {
          sums[v] = hn::MulAdd(value, load_as_float(weights), sums[v]);
        }
      };
  for_each_run<float>(tile,
                      [&](int64_t offset, int64_t count) HWY_ATTR __attribute__((always_inline)) {
                        const std::byte* from = tile.rows[0] + offset;
                        for (; count >= 2; count -= 2, from += 8) {
                          add_step(even, from);
                          add_step(InOrder ? even : odd, from + 4);
                        }
                        if (count == 1) add_step(even, from);
                      });
#pragma GCC unroll 8
  for (int v = 0; v < Vectors; ++v) store(hn::Add(even[v], odd[v]), tile.sums + (v * kLanes));
}

template <class Step, int Vectors = kPanelVectors>
const TileKernels& tile_kernels_of(int64_t vectors) {
  if constexpr (Vectors > 1) {
    if (vectors < Vectors) return tile_kernels_of<Step, Vectors - 1>(vectors);
  }
  // Short sums hold two steps' weights in registers, which leaves fewer for rows.
  constexpr int kMost = std::is_same_v<Step, ShortSumStep> && Vectors > 1 ? 4
                        : Vectors < kPanelVectors                         ? kTallTileRows
                                                                          : kTileRows;
  // A tile may take one row more than it is asked for, so that fewer kernels are compiled.
  constexpr TileKernel kFour = multiply_tile<Step, 4, Vectors>;
  constexpr TileKernel kFive = multiply_tile < Step, kMost == 6 ? 5 : std::min(6, int{kMost}),
                       Vectors > ;
  constexpr TileKernel kSix = multiply_tile<Step, std::min(6, int{kMost}), Vectors>;
  constexpr TileKernel kEight = multiply_tile<Step, kMost, Vectors>;
  static constexpr TileKernels kKernels{
      {nullptr, multiply_tile<Step, 1, Vectors>, multiply_tile<Step, 2, Vectors>, kFour, kFour,
       kFive, kSix, kEight, kEight},
      kMost};
  return kKernels;
}

// Those of `Step`, unless there is an instruction for dot products.
template <class Step>
const TileKernels& integer_kernels(int64_t width) {
  if constexpr (kMayHaveVnni) {
    if (kHasVnni || adds_vnni())
      return tile_kernels_of<VnniStep<typename Step::Element>>(width / kLanes);
  }
  using Plain = std::conditional_t<kHasVnni, VnniStep<typename Step::Element>, Step>;
  return tile_kernels_of<Plain>(width / kLanes);
}

template <class Weight, int Vectors = kPanelVectors>
TileKernel row_kernel_of(int64_t vectors, bool in_order) {
  if constexpr (Vectors > 1) {
    if (vectors < Vectors) return row_kernel_of<Weight, Vectors - 1>(vectors, in_order);
  }
  return in_order ? multiply_row<Weight, true, Vectors> : multiply_row<Weight, false, Vectors>;
}

}  // namespace

const TileKernels& for_floats(int64_t width) { return tile_kernels_of<FloatStep>(width / kLanes); }

const TileKernels& for_bytes(int64_t width) { return integer_kernels<ByteStep>(width); }

const TileKernels& for_seven_bits(int64_t width) {
  return integer_kernels<std::conditional_t<HWY_ARCH_X86, SevenBitStep, ByteStep>>(width);
}

const TileKernels& for_short_sums(int64_t width) {
  if constexpr (!kMayHaveVnni) return for_seven_bits(width);
  return integer_kernels<std::conditional_t<kMayHaveVnni, ShortSumStep, ByteStep>>(width);
}

const TileKernels& for_pairs(int64_t width) { return integer_kernels<PairStep>(width); }

TileKernel row_kernel(DType weights, int64_t width, bool in_order) {
  return visit_weight_type(weights, [=]<class Weight>() HWY_ATTR {
    return row_kernel_of<Weight>(width / kLanes, in_order);
  });
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace narrowcast::kernels {

HWY_EXPORT(for_floats);
HWY_EXPORT(for_bytes);
HWY_EXPORT(for_seven_bits);
HWY_EXPORT(for_short_sums);
HWY_EXPORT(for_pairs);

const TileKernels& float_tiles(int64_t width) { return HWY_DYNAMIC_DISPATCH(for_floats)(width); }
const TileKernels& byte_tiles(int64_t width) { return HWY_DYNAMIC_DISPATCH(for_bytes)(width); }
const TileKernels& seven_bit_tiles(int64_t width) {
  return HWY_DYNAMIC_DISPATCH(for_seven_bits)(width);
}
const TileKernels& short_sum_tiles(int64_t width) {
  return HWY_DYNAMIC_DISPATCH(for_short_sums)(width);
}
const TileKernels& pair_tiles(int64_t width) { return HWY_DYNAMIC_DISPATCH(for_pairs)(width); }

}  // namespace narrowcast::kernels
#endif
