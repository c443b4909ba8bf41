#include "kernels/block_matrix.h"

#include <bit>
#include <cmath>

#include "base/arithmetic.h"
#include "formats/codec.h"
#include "formats/half.h"
#include "tensor/arena.h"

namespace narrowcast::kernels {
namespace {

constexpr int kFewestBits = 2;

// One block of one column, whose cells in a panel are `stride` apart.
template <int Bits>
void pack_block(const int8_t* codes, uint32_t* cells, int64_t stride) {
  // Each byte is moved up by 128 and then down again, so that none carries into the next.
  constexpr uint32_t kDown = (128 - (1U << (Bits - 1))) * 0x01010101;
  for (int half = 0; half < BlockMatrix::kSteps / kCodesInPlanes; ++half) {
    uint32_t steps[kCodesInPlanes];
    std::memcpy(steps, codes + (half * sizeof steps), sizeof steps);
#pragma GCC unroll 8
    for (int plane = 0; plane < Bits; ++plane, cells += stride) {
      uint32_t cell = 0;
#pragma GCC unroll 8
      for (int step = 0; step < kCodesInPlanes; ++step) {
        const CodePiece piece = piece_of(Bits, step, plane);
        cell |= (((steps[step] ^ 0x80808080) - kDown) & piece.mask) << piece.shift;
      }
      *cells = cell;
    }
  }
}

constexpr decltype(&pack_block<8>) kPackers[] = {pack_block<2>, pack_block<3>, pack_block<4>,
                                                 pack_block<5>, pack_block<6>, pack_block<7>,
                                                 pack_block<8>};

// Widens four bits by their sign.
Tensor as_bytes(const Tensor& codes) {
  Tensor dense = codes.contiguous();
  if (dense.dtype() == DType::kI8) return dense;
  Tensor bytes = Tensor::empty(DType::kI8, codes.shape());
  std::transform(dense.data<uint8_t>(), dense.data<uint8_t>() + dense.size(),
                 bytes.mutable_data<int8_t>(),
                 [](uint8_t code) { return static_cast<int8_t>(((code & 15) ^ 8) - 8); });
  return bytes;
}

}  // namespace

std::optional<BlockCodes> BlockCodes::of(const BlockWeights& weights) {
  const DType dtype = weights.codes.dtype();
  const Tensor scales = weights.scales.contiguous(DType::kF32);
  if (weights.block != kBlockLength || (dtype != DType::kI8 && dtype != DType::kI4) ||
      !fits_bf16({scales.data<float>(), static_cast<size_t>(scales.size())}) ||
      std::ranges::any_of(weights.zero_points.to_vector<float>(), [](float x) { return x != 0; })) {
    return std::nullopt;
  }
  return {{as_bytes(weights.codes), scales}};
}

BlockCodes BlockCodes::coarsened(int bits) const {
  // The best uniform steps for a normal distribution, in standard deviations (Max, 1960).
  constexpr float kSteps[] = {0.9957F, 0.5860F, 0.3352F};
  const auto half = static_cast<float>(1 << (bits - 1));
  BlockCodes coarse{Tensor::empty(DType::kI8, codes.shape()),
                    Tensor::empty(DType::kF32, scales.shape()), 0.5F};
  for (int64_t block = 0; block < scales.size(); ++block) {
    const int8_t* __restrict from = codes.data<int8_t>() + (block * kBlockLength);
    int8_t* __restrict to = coarse.codes.mutable_data<int8_t>() + (block * kBlockLength);
    int32_t squares = 0;
    for (int64_t i = 0; i < kBlockLength; ++i) squares += from[i] * from[i];
    const float step =
        kSteps[bits - kFewestBits] * std::sqrt(static_cast<float>(squares) / kBlockLength);
    const float inverse = squares > 0 ? 1 / step : 0;
    const auto last = static_cast<int16_t>((2 * half) - 1);
    for (int64_t i = 0; i < kBlockLength; ++i) {
      const auto level = static_cast<int16_t>((static_cast<float>(from[i]) * inverse) + half);
      to[i] = static_cast<int8_t>(std::clamp<int16_t>(level, 0, last) - ((last + 1) / 2));
    }
    coarse.scales.mutable_data<float>()[block] =
        static_cast<float>(static_cast<double>(BFloat16(step * scales.data<float>()[block])));
  }
  return coarse;
}

BlockMatrix::BlockMatrix(const BlockCodes& weights)
    : bits_(std::max(kFewestBits, signed_width({weights.codes.data<int8_t>(),
                                                static_cast<size_t>(weights.codes.size())}))),
      columns_(weights.scales.shape()[0]),
      blocks_(weights.scales.shape()[1]),
      zero_(static_cast<float>(1 << (bits_ - 1)) - weights.offset) {
  const int64_t lanes = panel_size().lanes;
  const int64_t width = kVectors * lanes;
  const int64_t block_bytes = 4 * lanes * vectors_in_block(bits_);
  storage_ = WeightSlabs::empty({divide_up(columns_, width), blocks_ * block_bytes});
  std::memset(storage_.mutable_data() + ((panels() - 1) * panel_bytes()), 0, panel_bytes());
  const auto pack = kPackers[bits_ - kFewestBits];
  for (int64_t column = 0; column < columns_; ++column) {
    std::byte* to = storage_.mutable_data() + (column / width * panel_bytes());
    const int64_t lane = column % width;
    for (int64_t block = column * blocks_; block < (column + 1) * blocks_; ++block) {
      reinterpret_cast<uint16_t*>(to)[lane] = weights.scales.data<uint32_t>()[block] >> 16;
      pack(weights.codes.data<int8_t>() + (block * kBlockLength),
           reinterpret_cast<uint32_t*>(to) + lanes + lane, width);
      to += block_bytes;
    }
  }
}

}  // namespace narrowcast::kernels
