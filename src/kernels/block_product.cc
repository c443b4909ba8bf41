#include "kernels/block_product.h"

#include <bit>

#include "kernels/isa.h"
#include "kernels/matrices.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/block_product.cc"
#include <hwy/foreach_target.h>

#include "kernels/steps-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {
namespace {

constexpr int kVectors = BlockMatrix::kVectors;
constexpr int kSteps = BlockMatrix::kSteps;
constexpr int64_t kWidth = kVectors * kLanes;
constexpr int64_t kCacheLine = 64;
template <int Bits>
constexpr int64_t kBlockBytes = 4 * kLanes * BlockMatrix::vectors_in_block(Bits);

// Arm multiplies bytes that are both signed. Only codes of 8 bits have to be moved down for that.
constexpr bool kSignedCodes = HWY_TARGET_IS_NEON && HWY_ARCH_ARM_A64;

template <int Bits>
HWY_INLINE VF codes_at(const std::byte* block, int step, int vector) {
  const auto* planes = reinterpret_cast<const int32_t*>(block) +
                       ((1 + (step / kCodesInPlanes * Bits * kVectors) + vector) * kLanes);
  if constexpr (Bits == 8) return hn::BitCast(kF, load(planes + (step % kCodesInPlanes * kWidth)));
  VI codes = hn::Zero(kI);
#pragma GCC unroll 8
  for (int plane = 0; plane < Bits; ++plane) {
    const CodePiece piece = piece_of(Bits, step % kCodesInPlanes, plane);
    if (piece.mask == 0) continue;
    VI cells = load(planes + (plane * kWidth));
    if (piece.shift > 0) cells = hn::ShiftRightSame(cells, piece.shift);
    codes = hn::OrAnd(codes, cells, hn::Set(kI, static_cast<int32_t>(piece.mask)));
  }
  return hn::BitCast(kF, codes);
}

// How products are summed. Without an instruction for dot products, x86 adds up a `Run` of steps in
// 16 bits, which the narrower codes allow, before it widens the sum.
template <class StepType, int Run = 1, bool MovesDown = false>
struct Summing {
  using Step = StepType;
  static constexpr int kRun = Run;
  static constexpr bool kMovesDown = MovesDown;

  static HWY_INLINE VF weights(VF codes) {
    if constexpr (MovesDown) codes = hn::Xor(codes, hn::BitCast(kF, hn::Set(SignedBytes(), -128)));
    return Step::weights(codes);
  }
  static HWY_INLINE VF row(const RowBlock& block, int64_t step) {
    float cell = 0;
    std::memcpy(&cell, block.codes + (4 * step), sizeof cell);
    return Step::weights(splat(cell));
  }
  // Here it is the weights that are unsigned, and so take the place of a Step's rows.
  static HWY_INLINE VF add(VF sum, VF cell, VF codes) {
    return kSignedCodes ? Step::add(sum, cell, codes) : Step::add(sum, codes, cell);
  }
};

template <int Bits>
using WithDots = Summing<DotStep<uint8_t>, 1, kSignedCodes && Bits == 8>;
template <int Bits>
using WithoutDots =
    std::conditional_t<Bits == 8, Summing<ByteStep, 1, kSignedCodes>,
                       Summing<SevenBitStep, (kIsAvx ? 128 >> std::max(Bits, 4) : 1)>>;

// Keeps GCC from putting the additions off, and spilling their terms in the meantime.
template <class V>
HWY_INLINE void settle([[maybe_unused]] V& sum) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  asm("" : "+v"(sum.raw));
#endif
}

// Adds one block's share to `sums`, which are [Rows, kWidth]. The rows are `stride` blocks apart.
template <class Sum, int Bits, int Rows>
HWY_INLINE void add_block(const std::byte* block, const RowBlock* rows, int64_t stride, float zero,
                          float* sums) {
  VF totals[Rows * kVectors];
  // NOLINTNEXTLINE(misc-const-correctness): only some instruction sets write it.
  [[maybe_unused]] hn::Vec<Shorts> shorts[Rows * kVectors];
#pragma GCC unroll 8
  for (VF& total : totals) total = hn::Zero(kF);
#pragma GCC unroll 16
  for (int step = 0; step < kSteps; ++step) {
    VF codes[kVectors];
#pragma GCC unroll 2
    for (int v = 0; v < kVectors; ++v) codes[v] = Sum::weights(codes_at<Bits>(block, step, v));
#pragma GCC unroll 4
    for (int row = 0; row < Rows; ++row) {
      const VF cell = Sum::row(rows[row * stride], step);
#pragma GCC unroll 2
      for (int v = 0; v < kVectors; ++v) {
        const int at = (row * kVectors) + v;
        if constexpr (Sum::kRun == 1) {
          totals[at] = Sum::add(totals[at], cell, codes[v]);
          settle(totals[at]);
        } else {
          const auto products = Sum::Step::two_products(codes[v], cell);
          shorts[at] = step % Sum::kRun == 0 ? products : hn::Add(shorts[at], products);
          settle(shorts[at]);
          if ((step + 1) % Sum::kRun != 0) continue;
          totals[at] = Sum::Step::add_short_sums(totals[at], shorts[at]);
          settle(totals[at]);
        }
      }
    }
  }
  const auto* scales = reinterpret_cast<const hwy::bfloat16_t*>(block);
  const VF less = splat((Sum::kMovesDown ? 128 : 0) - zero);
#pragma GCC unroll 4
  for (int row = 0; row < Rows; ++row) {
    const VF offset = hn::Mul(less, splat(rows[row * stride].sum));
#pragma GCC unroll 2
    for (int v = 0; v < kVectors; ++v, sums += kLanes) {
      const VF total = hn::ConvertTo(kF, hn::BitCast(kI, totals[(row * kVectors) + v]));
      const VF centred = hn::MulAdd(total, splat(rows[row * stride].scale), offset);
      store(hn::MulAdd(centred, load_as_float(scales + (v * kLanes)), load(sums)), sums);
    }
  }
}

HWY_INLINE void write_sums(const float* sums, const BlockProduct& product, int64_t row,
                           int64_t panel) {
  const int64_t first = panel * kWidth;
  float* to = product.result + (row * product.result_stride) + first;
  const int64_t columns = std::min(kWidth, product.weights->columns() - first);
  for_each_vector(columns, [&](int64_t i, auto lanes) HWY_ATTR {
    const VF sum = load(sums + i);
    store(product.bias ? hn::Add(sum, load(product.bias + first + i, lanes)) : sum, to + i, lanes);
  });
}

// Memory is the limit for one row, and a core reads several distant streams faster than one.
template <class Sum, int Bits>
void multiply_row(const RowBlock* row, const BlockProduct& product, int64_t first, int64_t end) {
  constexpr int64_t kStreams = 3;
  constexpr int64_t kLookAhead = 1024;
  const BlockMatrix& matrix = *product.weights;
  const int64_t each = divide_up(end - first, kStreams);
  const int64_t apart = each * matrix.panel_bytes();
  for (int64_t panel = first; panel < first + each; ++panel) {
    const int64_t streams = divide_up(end - panel, each);
    HWY_ALIGN float sums[kStreams][kWidth] = {};
    const std::byte* next = matrix.panel(panel);
    for (int64_t block = 0; block < matrix.blocks(); ++block, next += kBlockBytes<Bits>) {
      for (int64_t stream = 0; stream < streams; ++stream) {
        const std::byte* codes = next + (stream * apart);
#pragma GCC unroll 32
        for (int64_t line = 0; line < kBlockBytes<Bits>; line += kCacheLine)
          __builtin_prefetch(codes + kLookAhead + line);
        const RowBlock* cells = row + block;
        asm("" : "+r"(cells));  // Or all its cells are broadcast ahead of the loop, and spilled.
        add_block<Sum, Bits, 1>(codes, cells, 0, matrix.zero(), sums[stream]);
      }
    }
    for (int64_t stream = 0; stream < streams; ++stream)
      write_sums(sums[stream], product, 0, panel + (stream * each));
  }
}

// Gives each code of a panel a byte.
template <int Bits>
void unpack_panel(const std::byte* panel, int64_t blocks, float* to) {
  for (; blocks > 0; --blocks, panel += kBlockBytes<Bits>) {
    store(load(reinterpret_cast<const float*>(panel)), to);
    to += kLanes;
#pragma GCC unroll 32
    for (int i = 0; i < kSteps * kVectors; ++i, to += kLanes)
      store(codes_at<Bits>(panel, i / kVectors, i % kVectors), to);
  }
}

// `unpacked` has a byte for each code. Each block fetches `upcoming.step` bytes of the next panel.
template <class Sum, int Rows>
void multiply_unpacked(const std::byte* unpacked, const BlockMatrix& matrix, const RowBlock* rows,
                       Stream upcoming, float* sums) {
  std::fill_n(sums, Rows * kWidth, 0.0F);
  for (int64_t block = 0; block < matrix.blocks(); ++block, upcoming.data += upcoming.step) {
    for (int64_t line = 0; line < upcoming.step; line += kCacheLine)
      __builtin_prefetch(upcoming.data + line, 0, 2);
    add_block<Sum, 8, Rows>(unpacked + (block * kBlockBytes<8>), rows + block, matrix.blocks(),
                            matrix.zero(), sums);
  }
}

struct BlockKernels {
  decltype(&multiply_row<WithoutDots<8>, 8>) one_row;
  decltype(&unpack_panel<8>) unpack;
  decltype(&multiply_unpacked<WithoutDots<8>, 2>) two_rows;
  decltype(two_rows) whole_tile;
};

template <class Sum, int Bits>
constexpr BlockKernels kBlockKernels{multiply_row<Sum, Bits>, unpack_panel<Bits>,
                                     multiply_unpacked<Sum, 2>,
                                     multiply_unpacked<Sum, kRowsInBlockTile>};

template <int Bits = 8>
const BlockKernels& kernels_for(int bits) {
  if constexpr (Bits > 2) {
    if (bits < Bits) return kernels_for<Bits - 1>(bits);
  }
  if constexpr (kMayHaveDots<uint8_t>) {
    if (has_dot_products()) return kBlockKernels<WithDots<Bits>, Bits>;
  }
  return kBlockKernels<std::conditional_t<kHasDots<uint8_t>, WithDots<Bits>, WithoutDots<Bits>>,
                       Bits>;
}

}  // namespace

void multiply_panels(const RowBlock* rows, int64_t count, const BlockProduct& product,
                     int64_t first, int64_t end, std::byte* scratch) {
  const BlockMatrix& matrix = *product.weights;
  const BlockKernels& kernels = kernels_for(matrix.bits());
  if (count == 1) return kernels.one_row(rows, product, first, end);
  const int64_t step =
      divide_up(matrix.panel_bytes(), matrix.blocks() * divide_up(count, kRowsInBlockTile));
  for (int64_t panel = first; panel < end; ++panel) {
    const std::byte* unpacked = matrix.bits() == 8 ? matrix.panel(panel) : scratch;
    if (unpacked == scratch)
      kernels.unpack(matrix.panel(panel), matrix.blocks(), reinterpret_cast<float*>(scratch));
    Stream upcoming{matrix.panel(panel + 1), step};
    for (int64_t row = 0; row < count; row += kRowsInBlockTile) {
      HWY_ALIGN float sums[kRowsInBlockTile * kWidth];
      const int64_t left = std::min(kRowsInBlockTile, count - row);
      (left <= 2 ? kernels.two_rows : kernels.whole_tile)(
          unpacked, matrix, rows + (row * matrix.blocks()), upcoming, sums);
      upcoming.data += step * matrix.blocks();
      for (int64_t i = 0; i < left; ++i) write_sums(sums + (i * kWidth), product, row + i, panel);
    }
  }
}

void round_blocks(const float* row, int64_t length, RowBlock* to) {
  constexpr int kCount = kBlockLength / kLanes;
  for (; length > 0; length -= kBlockLength, row += kBlockLength, ++to) {
    float padded[kBlockLength];
    if (length < kBlockLength) {
      std::fill(std::copy_n(row, length, padded), std::end(padded), 0.0F);
    }
    const float* from = length < kBlockLength ? padded : row;
    // Without its sign, a float's bits are in the order of its magnitude, with NaN on top.
    VI peak = hn::Zero(kI);
#pragma GCC unroll 16
    for (int v = 0; v < kCount; ++v)
      peak = hn::Max(peak, hn::BitCast(kI, hn::Abs(load(from + (v * kLanes)))));
    const auto size = std::bit_cast<float>(hn::ReduceMax(kI, peak));
    to->scale = (((size * 0) + size) * (1.0F / 127)) + std::numeric_limits<float>::min();
    const VF inverse = splat(1 / to->scale);
    VI sum = hn::Zero(kI);
#pragma GCC unroll 4
    for (int v = 0; v < kCount; v += 4) {
      VI codes[4];
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        const VF rounded = hn::MulAdd(load(from + ((v + i) * kLanes)), inverse, splat(kRounder));
        codes[i] = hn::Sub(hn::BitCast(kI, rounded), hn::BitCast(kI, splat(kRounder)));
        sum = hn::Add(sum, codes[i]);
      }
      hn::StoreU(
          hn::OrderedDemote2To(SignedBytes(), hn::OrderedDemote2To(Shorts(), codes[0], codes[1]),
                               hn::OrderedDemote2To(Shorts(), codes[2], codes[3])),
          SignedBytes(), to->codes + (v * kLanes));
    }
    to->sum = to->scale * static_cast<float>(hn::ReduceSum(kI, sum));
  }
}

void multiply_each_column(const RowBlock* row, const BlockCodes& weights, const float* bias,
                          std::span<const int32_t> columns, float* result) {
  constexpr size_t kColumnsAhead = 3;
  constexpr hn::Rebind<int8_t, Shorts> kCodes;
  const int64_t blocks = weights.scales.shape()[1];
  const auto* codes = weights.codes.data<int8_t>();
  const auto* scales = weights.scales.data<float>();
  for (size_t i = 0; i < columns.size(); ++i) {
    const int64_t first = columns[i] * blocks;
    const int64_t later = columns[std::min(i + kColumnsAhead, columns.size() - 1)] * blocks;
    __builtin_prefetch(scales + later);
    VF sum = hn::Zero(kF);
    for (int64_t block = 0; block < blocks; ++block) {
      __builtin_prefetch(codes + ((later + block) * kBlockLength));
      VI total = hn::Zero(kI);
#pragma GCC unroll 8
      for (int64_t at = 0; at < kBlockLength; at += 2 * kLanes) {
        const auto a = hn::LoadU(kCodes, row[block].codes + at);
        const auto b = hn::LoadU(kCodes, codes + ((first + block) * kBlockLength) + at);
        total = hn::Add(total, hn::WidenMulPairwiseAdd(kI, hn::PromoteTo(Shorts(), a),
                                                       hn::PromoteTo(Shorts(), b)));
      }
      sum = hn::MulAdd(hn::ConvertTo(kF, total), splat(row[block].scale * scales[first + block]),
                       sum);
    }
    result[columns[i]] = hn::ReduceSum(kF, sum) + (bias ? bias[columns[i]] : 0);
  }
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "kernels/dispatch.h"

namespace narrowcast::kernels {

HWY_EXPORT(multiply_panels);
HWY_EXPORT(round_blocks);
HWY_EXPORT(multiply_each_column);

void round_to_blocks(const float* row, int64_t length, RowBlock* to) {
  NARROWCAST_DISPATCH(round_blocks)(row, length, to);
}

void multiply(const RowBlock* rows, int64_t count, std::span<const BlockProduct> products,
              ThreadPool& pool) {
  // A part is long enough for its streams, and short enough that a slow thread's can be stolen.
  constexpr int64_t kPartBytes = 1 << 20;
  constexpr int64_t kBytesPerNanosecond = 25;
  int64_t bytes = 0;
  for (const BlockProduct& product : products)
    bytes += product.weights->panels() * product.weights->panel_bytes();
  const int64_t work = bytes * divide_up(count, 2);
  const int64_t matrices = std::ssize(products);
  const int64_t parts =
      pool.size() * std::min<int64_t>(divide_up(work, kPartBytes * matrices * pool.size()), 8);
  const int64_t unpacked_bytes =
      products[0].weights->blocks() * 4 * panel_size().lanes * BlockMatrix::vectors_in_block(8);
  std::optional<Scratch> scratch;
  if (count > 1) scratch.emplace(unpacked_bytes, pool);
  pool.run(parts * matrices, work / (parts * matrices * kBytesPerNanosecond),
           [&](int64_t task, int thread) {
             const BlockProduct& product = products[task % matrices];
             const int64_t part = task / matrices;
             const int64_t panels = product.weights->panels();
             NARROWCAST_DISPATCH(multiply_panels)
             (rows, count, product, panels * part / parts, panels * (part + 1) / parts,
              scratch ? scratch->of(thread) : nullptr);
           });
}

void multiply_columns(const RowBlock* row, const BlockCodes& weights, const float* bias,
                      std::span<const int32_t> columns, float* result) {
  NARROWCAST_DISPATCH(multiply_each_column)(row, weights, bias, columns, result);
}

}  // namespace narrowcast::kernels
#endif
