// The innermost loops of every product: a few rows times one panel, with the sums in registers.
#if defined(NARROWCAST_TILES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef NARROWCAST_TILES_INL_H
#undef NARROWCAST_TILES_INL_H
#else
#define NARROWCAST_TILES_INL_H
#endif

#include <algorithm>
#include <cstring>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {

// The sums, one row of weights and one broadcast value fill the registers.
inline constexpr int kTileRows = 6;
inline constexpr int kPanelVectors = HWY_REGISTERS >= 32 ? 4 : 2;
inline constexpr int64_t kPanelWidth = kPanelVectors * kLanes;

struct Tile {
  /// Where there are fewer than kTileRows, the last is repeated.
  const std::byte* rows[kTileRows];
  /// The segment of the first step, and that step's place in it.
  const int64_t* segment;
  int64_t place;
  int64_t segment_steps;
  int64_t steps;
  const std::byte* weights;
  /// Weights that will be needed next. Each step fetches a share of a step's worth.
  const std::byte* upcoming;
  /// Row by row. Integer sums are stored as their bits.
  float* sums;
  bool accumulate;
  int32_t zero_point;
};

using TileKernel = void (*)(const Tile&);

struct FloatStep {
  using Element = float;
  static HWY_INLINE VF broadcast(const std::byte* from) {
    return splat(*reinterpret_cast<const float*>(from));
  }
  static HWY_INLINE VF add(VF sum, VF row, VF weights) { return hn::MulAdd(row, weights, sum); }
};

/// Vectors are held as floats only so that one loop serves both kinds of step.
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
    if constexpr (SmallWeights && HWY_ARCH_X86) {
      const hn::Repartition<int16_t, Floats> shorts;
      const auto pairs = hn::SatWidenMulPairwiseAdd(shorts, codes, factors);
      const VI quads = hn::WidenMulPairwiseAdd(kI, pairs, hn::Set(shorts, 1));
      return hn::BitCast(kF, hn::Add(hn::BitCast(kI, sum), quads));
    }
    return hn::BitCast(kF, hn::SumOfMulQuadAccumulate(kI, codes, factors, hn::BitCast(kI, sum)));
#endif
  }
};

/// Calls `visit(offset, count)` for each run of steps that lie side by side in the rows.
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
  const std::byte* upcoming = tile.upcoming;
  const std::byte* rows[Rows];
#pragma GCC unroll 8
  for (int row = 0; row < Rows; ++row) rows[row] = tile.rows[row];
  for_each_run<typename Step::Element>(
      tile, [&](int64_t offset, int64_t count) HWY_ATTR __attribute__((always_inline)) {
        for (const int64_t end = offset + (4 * count); offset < end; offset += 4) {
          __builtin_prefetch(upcoming, 0, 2);
          upcoming += 4 * Vectors * kLanes / kPanelVectors;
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

/// One row, for which memory is the limit: weights are widened as they arrive, and unless
/// `InOrder`, two sets of sums take turns so that neither waits for the other.
template <class Weight, bool InOrder, int Vectors>
void multiply_row(const Tile& tile) {
  constexpr int64_t kStepBytes = Vectors * kLanes * sizeof(Weight);
  constexpr int64_t kLookAhead = 2048;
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

/// Each step is one tap. Products of codes are summed in fp32, exactly up to 514 taps.
template <class Element>
void multiply_depthwise(const Tile& tile, int64_t columns, int64_t width) {
  const VF zero_point = splat(static_cast<float>(tile.zero_point));
  for_each_vector(columns, [&](int64_t i, auto lanes) HWY_ATTR {
    VF sums[kTileRows];
#pragma GCC unroll 8
    for (int row = 0; row < kTileRows; ++row) {
      sums[row] = tile.accumulate ? load(tile.sums + (row * width) + i) : hn::Zero(kF);
    }
    const float* weights = reinterpret_cast<const float*>(tile.weights) + i;
    for (int64_t tap = 0; tap < tile.steps; ++tap, weights += width) {
      const VF weight = load(weights);
      const int64_t offset = tile.segment[tap] + i;
#pragma GCC unroll 8
      for (int row = 0; row < kTileRows; ++row) {
        const VF x =
            load_as_float(reinterpret_cast<const Element*>(tile.rows[row]) + offset, lanes);
        const VF centred = std::is_integral_v<Element> ? hn::Sub(x, zero_point) : x;
        sums[row] = hn::MulAdd(centred, weight, sums[row]);
      }
    }
#pragma GCC unroll 8
    for (int row = 0; row < kTileRows; ++row) store(sums[row], tile.sums + (row * width) + i);
  });
}

/// The kernel for at least `rows` rows of a panel that is `vectors` wide.
template <class Step, int Vectors = kPanelVectors>
TileKernel tile_kernel(int64_t rows, int64_t vectors) {
  if constexpr (Vectors > 1) {
    if (vectors < Vectors) return tile_kernel<Step, Vectors - 1>(rows, vectors);
  }
  if (rows > 4) return multiply_tile<Step, kTileRows, Vectors>;
  if (rows > 2) return multiply_tile<Step, 4, Vectors>;
  return rows == 2 ? multiply_tile<Step, 2, Vectors> : multiply_tile<Step, 1, Vectors>;
}

template <class Weight, int Vectors = kPanelVectors>
TileKernel row_kernel(int64_t vectors, bool in_order) {
  if constexpr (Vectors > 1) {
    if (vectors < Vectors) return row_kernel<Weight, Vectors - 1>(vectors, in_order);
  }
  return in_order ? multiply_row<Weight, true, Vectors> : multiply_row<Weight, false, Vectors>;
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
