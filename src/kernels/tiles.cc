// The innermost loops of every product: a few rows times one panel, with the sums in registers.
#include <cstring>
#include <utility>

#include "kernels/isa.h"
#include "kernels/panels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tiles.cc"
#include <hwy/foreach_target.h>

#include "kernels/steps-inl.h"
#include "kernels/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {
namespace {

HWY_INLINE float cell_at(const std::byte* from) {
  float cell = 0;
  std::memcpy(&cell, from, sizeof cell);
  return cell;
}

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

// A row beyond the last repeats it, and so stores the same values again.
template <bool Integers, int Rows, int Vectors>
HWY_INLINE void end_tile(VF* sums, const Tile& tile) {
  const TileEnding ending = *tile.ending;
  const int64_t first = tile.first_row;
  const int64_t last = tile.last_row;
  const auto each = [&](const auto& step) HWY_ATTR __attribute__((always_inline)) {
#pragma GCC unroll 32
    for (int i = 0; i < Rows * Vectors; ++i)
      step(sums[i], i / Vectors == Rows - 1 ? last : first + (i / Vectors), i % Vectors * kLanes);
  };
  const auto lanes = hn::FirstN(kF, ending.last_lanes);
  const auto is_masked = [](int64_t i) { return kMasksAreFree && i == (Vectors - 1) * kLanes; };
  if constexpr (Integers) {
    each([&](VF& sum, int64_t, int64_t i) HWY_ATTR __attribute__((always_inline)) {
      sum = hn::ConvertTo(kF, hn::Sub(hn::BitCast(kI, sum), load(ending.offsets + i)));
    });
  }
  if (Integers && ending.row_scales) {
    each([&](VF& sum, int64_t row, int64_t i) HWY_ATTR __attribute__((always_inline)) {
      sum = hn::MulAdd(hn::Mul(sum, load(ending.scales + i)), splat(ending.row_scales[row]),
                       load(ending.bias + i));
    });
  } else {
    each([&](VF& sum, int64_t, int64_t i) HWY_ATTR __attribute__((always_inline)) {
      sum = hn::MulAdd(sum, load(ending.scales + i), load(ending.bias + i));
    });
  }
  if (ending.residual) {
    each([&](VF& sum, int64_t row, int64_t i) HWY_ATTR __attribute__((always_inline)) {
      const float* from = ending.residual + (row * ending.residual_stride) + i;
      sum = hn::Add(sum, is_masked(i) ? hn::MaskedLoad(lanes, kF, from) : load(from));
    });
  }
  each([&](VF& sum, int64_t row, int64_t i) HWY_ATTR __attribute__((always_inline)) {
    const VF result = clamp(sum, splat(ending.low), splat(ending.high));
    float* to = ending.result + (row * ending.result_stride) + i;
    is_masked(i) ? hn::BlendedStore(result, lanes, kF, to) : store(result, to);
  });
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
    for (int v = 0; v < kSteps * Vectors; ++v)
      panel[v] = Step::weights(load(weights + (v * kLanes)));
    weights += kSteps * Vectors * kLanes;
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) {
      const VF value = Step::row(cell_at(rows[row] + offset));
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; ++v) {
        VF& sum = sums[(row * Vectors) + v];
        if constexpr (kSteps == 2) {
          sum = Step::add(sum, value, panel[v], Step::row(cell_at(rows[row] + offset + 4)),
                          panel[Vectors + v]);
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
  if (tile.ending)
    return end_tile<std::is_integral_v<typename Step::Element>, Rows, Vectors>(sums, tile);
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
        const VF value = splat(cell_at(from));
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

template <class Weight, int Rows>
void multiply_strip(const Tile& tile) {
  constexpr int kVectors = Rows == 1 || HWY_REGISTERS >= 32 ? 8 : 4;
  constexpr int kPanels = kVectors / kPanelVectors;
  constexpr int64_t kStepBytes = kPanelWidth * sizeof(Weight);
  constexpr int64_t kLookAhead = 1024;
  const float* rows[Rows];
  for (int row = 0; row < Rows; ++row) rows[row] = reinterpret_cast<const float*>(tile.rows[row]);
  const int64_t apart = tile.panel_bytes;
  for (int64_t column = 0; column < kStripWidth; column += kVectors * kLanes) {
    VF sums[Rows * kVectors];
#pragma GCC unroll 24
    for (VF& sum : sums) sum = hn::Zero(kF);
    const std::byte* weights = tile.weights + (column / kPanelWidth * apart);
    for (int64_t step = 0; step < tile.steps; ++step, weights += kStepBytes) {
      VF values[Rows];
#pragma GCC unroll 3
      for (int row = 0; row < Rows; ++row) values[row] = splat(rows[row][step]);
#pragma GCC unroll 4
      for (int panel = 0; panel < kPanels; ++panel) {
        const std::byte* cells = weights + (panel * apart);
#pragma GCC unroll 4
        for (int64_t line = 0; line < kStepBytes; line += 64)
          __builtin_prefetch(cells + kLookAhead + line);
#pragma GCC unroll 4
        for (int v = 0; v < kPanelVectors; ++v) {
          const VF factors = load_as_float(reinterpret_cast<const Weight*>(cells) + (v * kLanes));
#pragma GCC unroll 3
          for (int row = 0; row < Rows; ++row) {
            VF& sum = sums[(row * kVectors) + (panel * kPanelVectors) + v];
            sum = hn::MulAdd(values[row], factors, sum);
          }
        }
      }
    }
#pragma GCC unroll 24
    for (int i = 0; i < Rows * kVectors; ++i)
      store(sums[i], tile.sums + (i / kVectors * kStripWidth) + column + (i % kVectors * kLanes));
  }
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
      kMost,
      Step::kRowOffset};
  return kKernels;
}

// Those of `Step`, unless there is an instruction for dot products.
template <class Step>
const TileKernels& integer_kernels(int64_t width) {
  using Element = Step::Element;
  if constexpr (kMayHaveDots<Element>) {
    if (has_dot_products()) return tile_kernels_of<DotStep<Element>>(width / kLanes);
  }
  return tile_kernels_of<std::conditional_t<kHasDots<Element>, DotStep<Element>, Step>>(width /
                                                                                        kLanes);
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

const TileKernels& for_seven_bits(int64_t width) { return integer_kernels<SevenBitStep>(width); }

const TileKernels& for_short_sums(int64_t width) {
  return integer_kernels<std::conditional_t<kIsAvx, ShortSumStep, SevenBitStep>>(width);
}

const TileKernels& for_bf16(int64_t width) {
#if HWY_TARGET == HWY_AVX3_DL
  if (has_bf16_products()) return tile_kernels_of<DotStep<hwy::bfloat16_t>>(width / kLanes);
#endif
  return tile_kernels_of<Bf16Step>(width / kLanes);
}

const TileKernels& for_pairs(int64_t width) { return integer_kernels<PairStep>(width); }

TileKernel row_kernel(DType weights, int64_t width, bool in_order) {
  return visit_weight_type(weights, [=]<class Weight>() HWY_ATTR {
    return row_kernel_of<Weight>(width / kLanes, in_order);
  });
}

TileKernel strip_kernel(DType weights, int64_t rows) {
  return visit_weight_type(weights, [=]<class Weight>() HWY_ATTR -> TileKernel {
    if (rows == 1) return multiply_strip<Weight, 1>;
    return rows == 2 ? multiply_strip<Weight, 2> : multiply_strip<Weight, kMostStripRows>;
  });
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "kernels/dispatch.h"

namespace narrowcast::kernels {

HWY_EXPORT(for_floats);
HWY_EXPORT(for_bytes);
HWY_EXPORT(for_seven_bits);
HWY_EXPORT(for_short_sums);
HWY_EXPORT(for_pairs);
HWY_EXPORT(for_bf16);

const TileKernels& float_tiles(int64_t width) { return NARROWCAST_DISPATCH(for_floats)(width); }
const TileKernels& byte_tiles(int64_t width) { return NARROWCAST_DISPATCH(for_bytes)(width); }
const TileKernels& seven_bit_tiles(int64_t width) {
  return NARROWCAST_DISPATCH(for_seven_bits)(width);
}
const TileKernels& short_sum_tiles(int64_t width) {
  return NARROWCAST_DISPATCH(for_short_sums)(width);
}
const TileKernels& pair_tiles(int64_t width) { return NARROWCAST_DISPATCH(for_pairs)(width); }
const TileKernels& bf16_tiles(int64_t width) { return NARROWCAST_DISPATCH(for_bf16)(width); }

}  // namespace narrowcast::kernels
#endif
