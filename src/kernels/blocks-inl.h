// Reads panels of codes with a scale for each block, in the layout that Panels describes.
#if defined(NARROWCAST_BLOCKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef NARROWCAST_BLOCKS_INL_H
#undef NARROWCAST_BLOCKS_INL_H
#else
#define NARROWCAST_BLOCKS_INL_H
#endif

#include "kernels/panels.h"
#include "kernels/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {

/// Decodes one vector of a block's columns. Putting a code into the low mantissa bits of a power of
/// two gives the float 2^n + code. One exact subtraction then removes both 2^n and the zero point.
template <bool Nibbles>
class BlockDecoder {
 public:
  /// Bytes for each column in two steps.
  static constexpr int64_t kPairBytes = Nibbles ? 1 : 2;

  BlockDecoder() = default;
  HWY_INLINE explicit BlockDecoder(const uint8_t* zero_points)
      : first_(hn::Add(load_as_float(zero_points), splat(kFirstPower))),
        second_(hn::Add(load_as_float(zero_points), splat(kSecondPower))) {}

  /// The centred codes of two steps of a panel that is `width` wide.
  HWY_INLINE void decode(const uint8_t* codes, int64_t width, VF& first, VF& second) const {
    const VI bytes = hn::PromoteTo(kI, load(codes));
    const VI next = Nibbles ? bytes : hn::PromoteTo(kI, load(codes + width));
    first = hn::Sub(planted(bytes, Nibbles ? 0x0F : 0xFF, kFirstPower), first_);
    second = hn::Sub(planted(next, Nibbles ? 0xF0 : 0xFF, kSecondPower), second_);
  }

 private:
  static constexpr float kFirstPower = 0x1p23F;
  static constexpr float kSecondPower = Nibbles ? 0x1p19F : 0x1p23F;

  static HWY_INLINE VF planted(VI bytes, int32_t mask, float power) {
    return hn::BitCast(kF, hn::OrAnd(hn::BitCast(kI, splat(power)), bytes, hn::Set(kI, mask)));
  }

  VF first_;
  VF second_;
};

/// Writes `steps` of a panel as floats. They are whole blocks.
template <bool Nibbles>
void widen_blocks(const std::byte* packed, int64_t block, int64_t steps, int64_t width, float* to) {
  using Decoder = BlockDecoder<Nibbles>;
  const int64_t pair_bytes = Decoder::kPairBytes * width;
  for (; steps > 0; steps -= block, to += block * width) {
    const auto* zero_points = reinterpret_cast<const uint8_t*>(packed) + (4 * width);
    for (int64_t i = 0; i < width; i += kLanes) {
      const VF scales = load(reinterpret_cast<const float*>(packed) + i);
      const Decoder decoder(zero_points + i);
      const uint8_t* codes = zero_points + width + i;
      for (int64_t step = 0; step < block; step += 2, codes += pair_bytes) {
        VF first;
        VF second;
        decoder.decode(codes, width, first, second);
        store(hn::Mul(first, scales), to + (step * width) + i);
        store(hn::Mul(second, scales), to + ((step + 1) * width) + i);
      }
    }
    packed += (Panels::kBlockHeaderBytes * width) + (block / 2 * pair_bytes);
  }
}

/// One row of one segment times a whole panel.
template <bool Nibbles, int Vectors>
void multiply_row_by_blocks(const Tile& tile) {
  const int64_t block = tile.block;
  using Decoder = BlockDecoder<Nibbles>;
  constexpr int64_t kWidth = Vectors * kLanes;
  constexpr int64_t kLookAhead = 8192;
  std::fill_n(tile.sums, kWidth, 0.0F);
  const auto* row = reinterpret_cast<const float*>(tile.rows[0]);
  const auto* next = reinterpret_cast<const uint8_t*>(tile.weights);
  for (const float* const end = row + tile.steps; row < end;) {
    const auto* scales = reinterpret_cast<const float*>(next);
    Decoder decoders[Vectors];
    VF even[Vectors];
    VF odd[Vectors];
#pragma GCC unroll 8
    for (int v = 0; v < Vectors; ++v) {
      __builtin_prefetch(next + kLookAhead + (v * kLanes * Panels::kBlockHeaderBytes));
      decoders[v] = Decoder(next + (4 * kWidth) + (v * kLanes));
      even[v] = odd[v] = hn::Zero(kF);
    }
    next += Panels::kBlockHeaderBytes * kWidth;
    for (const float* const block_end = row + block; row < block_end; row += 2) {
      __builtin_prefetch(next + kLookAhead);
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; ++v) {
        VF first;
        VF second;
        decoders[v].decode(next + (v * kLanes), kWidth, first, second);
        even[v] = hn::MulAdd(splat(row[0]), first, even[v]);
        odd[v] = hn::MulAdd(splat(row[1]), second, odd[v]);
      }
      next += Decoder::kPairBytes * kWidth;
    }
#pragma GCC unroll 8
    for (int v = 0; v < Vectors; ++v) {
      float* sums = tile.sums + (v * kLanes);
      store(hn::MulAdd(hn::Add(even[v], odd[v]), load(scales + (v * kLanes)), load(sums)), sums);
    }
  }
}

template <bool Nibbles, int Vectors = kPanelVectors>
TileKernel block_row_kernel(int64_t width) {
  if constexpr (Vectors > 1) {
    if (width < Vectors * kLanes) return block_row_kernel<Nibbles, Vectors - 1>(width);
  }
  return multiply_row_by_blocks<Nibbles, Vectors>;
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
