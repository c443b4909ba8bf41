// The innermost loops of every product: a few rows times one panel, with the sums in registers.
#include <cstring>
#include <utility>

#include "kernels/panels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tiles.cc"
#include <hwy/foreach_target.h>

#include "kernels/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {
namespace {

struct FloatStep {
  using Element = float;
  static HWY_INLINE VF broadcast(const std::byte* from) {
    return splat(*reinterpret_cast<const float*>(from));
  }
  static HWY_INLINE VF add(VF sum, VF row, VF weights) { return hn::MulAdd(row, weights, sum); }
};

// Vectors are held as floats only so that one loop serves both kinds of step.
template <bool SmallWeights>
struct IntegerStep {
  using Element = uint8_t;
  static HWY_INLINE VF broadcast(const std::byte* from) {
    int32_t codes = 0;
    std::memcpy(&codes, from, sizeof codes);
    return hn::BitCast(kF, hn::Set(kI, codes));
  }
  static HWY_INLINE VF add(VF sum, VF row, VF weights) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL
    // With the intrinsic, GCC 12 copies each sum to another register and back.
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(row.raw), "v"(weights.raw));
    return sum;
#else
    const auto codes = hn::BitCast(hn::Repartition<uint8_t, Floats>(), row);
    const auto factors = hn::BitCast(hn::Repartition<int8_t, Floats>(), weights);
    if constexpr (SmallWeights) {
      const hn::Repartition<int16_t, Floats> shorts;
      const auto pairs = hn::SatWidenMulPairwiseAdd(shorts, codes, factors);
      const VI quads = hn::WidenMulPairwiseAdd(kI, pairs, hn::Set(shorts, 1));
      return hn::BitCast(kF, hn::Add(hn::BitCast(kI, sum), quads));
    }
    return hn::BitCast(kF, hn::SumOfMulQuadAccumulate(kI, codes, factors, hn::BitCast(kI, sum)));
#endif
  }
};

struct PairStep {
  using Element = float;  // Offsets count whole steps.
  static HWY_INLINE VF broadcast(const std::byte* from) {
    return IntegerStep<false>::broadcast(from);
  }
  static HWY_INLINE VF add(VF sum, VF row, VF weights) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL
    asm("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(row.raw), "v"(weights.raw));
    return sum;
#else
    const hn::Repartition<int16_t, Floats> shorts;
    const VI pairs =
        hn::WidenMulPairwiseAdd(kI, hn::BitCast(shorts, row), hn::BitCast(shorts, weights));
    return hn::BitCast(kF, hn::Add(hn::BitCast(kI, sum), pairs));
#endif
  }
};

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
  for_each_run<typename Step::Element>(
      tile, [&](int64_t offset, int64_t count) HWY_ATTR __attribute__((always_inline)) {
        for (const int64_t end = offset + (4 * count); offset < end; offset += 4) {
          // The tallest tiles are short of loads, and of registers for addresses.
          if constexpr (Rows <= kTileRows) fetch();
          VF panel[Vectors];
#pragma GCC unroll 8
          for (int v = 0; v < Vectors; ++v) panel[v] = load(weights + (v * kLanes));
          weights += Vectors * kLanes;
#pragma GCC unroll 8
          for (int row = 0; row < Rows; ++row) {
            const VF value = Step::broadcast(rows[row] + offset);
#pragma GCC unroll 8
            for (int v = 0; v < Vectors; ++v) {
              sums[(row * Vectors) + v] = Step::add(sums[(row * Vectors) + v], value, panel[v]);
            }
          }
        }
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
        const VF value = FloatStep::broadcast(from);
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
  constexpr TileKernel kFour = multiply_tile<Step, 4, Vectors>;
  constexpr TileKernel kFive = multiply_tile < Step, Vectors == kPanelVectors ? 5 : 6, Vectors > ;
  constexpr TileKernel kMost = multiply_tile<Step, tile_rows(Vectors * kLanes), Vectors>;
  static constexpr TileKernels kKernels{nullptr,
                                        multiply_tile<Step, 1, Vectors>,
                                        multiply_tile<Step, 2, Vectors>,
                                        kFour,
                                        kFour,
                                        kFive,
                                        multiply_tile<Step, 6, Vectors>,
                                        kMost,
                                        kMost};
  return kKernels;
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

const TileKernels& for_bytes(int64_t width) {
  return tile_kernels_of<IntegerStep<false>>(width / kLanes);
}

const TileKernels& for_seven_bits(int64_t width) {
  constexpr bool kSmallWeightsGain = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3_DL;
  return tile_kernels_of<IntegerStep<kSmallWeightsGain>>(width / kLanes);
}

const TileKernels& for_pairs(int64_t width) { return tile_kernels_of<PairStep>(width / kLanes); }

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
HWY_EXPORT(for_pairs);

const TileKernels& float_tiles(int64_t width) { return HWY_DYNAMIC_DISPATCH(for_floats)(width); }
const TileKernels& byte_tiles(int64_t width) { return HWY_DYNAMIC_DISPATCH(for_bytes)(width); }
const TileKernels& seven_bit_tiles(int64_t width) {
  return HWY_DYNAMIC_DISPATCH(for_seven_bits)(width);
}
const TileKernels& pair_tiles(int64_t width) { return HWY_DYNAMIC_DISPATCH(for_pairs)(width); }

}  // namespace narrowcast::kernels
#endif
