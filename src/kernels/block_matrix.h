#pragma once

#include <algorithm>
#include <optional>

#include "kernels/panels.h"

// Weights of 2 to 8 bits in blocks, packed with no bit to spare, for kernels/block_product.h.
namespace narrowcast::kernels {

/// How many weights of a column share a scale, and how many elements of a row.
inline constexpr int64_t kBlockLength = 64;

/// A matrix of (code + offset) * scale, with each column's codes side by side.
struct BlockCodes {
  /// int8 [columns, depth], where the depth is whole blocks.
  Tensor codes;
  /// fp32 [columns, blocks], each of which bf16 holds exactly.
  Tensor scales;
  float offset = 0;

  /// Absent unless `weights` are symmetric, and have such blocks and such scales.
  static std::optional<BlockCodes> of(const BlockWeights& weights);

  /// The same matrix, rounded again to 2, 3 or 4 bits.
  BlockCodes coarsened(int bits) const;
};

/// Eight codes of `bits` bits lie in as many bytes, the planes. Each plane has one whole code in
/// its low bits, which one instruction frees. Their spare bits, in turn, hold the other codes.
struct CodePiece {
  /// The piece is (plane >> shift) & mask.
  int shift = 0;
  uint32_t mask = 0;
};
inline constexpr int kCodesInPlanes = 8;

/// The piece of code number `code` that `plane` holds, for the four bytes of a cell at once.
constexpr CodePiece piece_of(int bits, int code, int plane) {
  constexpr uint32_t kEachByte = 0x01010101;
  if (code < bits) return {0, code == plane ? ((1U << bits) - 1) * kEachByte : 0};
  const int spare = 8 - bits;
  const int start = (code - bits) * bits;
  const int first = std::max(start, plane * spare);
  const int end = std::min(start + bits, (plane + 1) * spare);
  if (first >= end) return {};
  return {bits + start - (plane * spare),
          (((1U << (end - first)) - 1) << (first - start)) * kEachByte};
}

/// Panels of two vectors of columns, each read from start to end. A block of a panel is one vector
/// of bf16 scales, and then twice the planes of eight steps. A step covers four weights of each
/// column. Codes are stored unsigned.
class BlockMatrix {
 public:
  static constexpr int kVectors = 2;
  static constexpr int kSteps = kBlockLength / 4;
  static constexpr int vectors_in_block(int bits) {
    return 1 + (kSteps / kCodesInPlanes * bits * kVectors);
  }

  /// It takes as few bits as the codes need.
  explicit BlockMatrix(const BlockCodes& weights);

  int bits() const { return bits_; }
  int64_t columns() const { return columns_; }
  int64_t blocks() const { return blocks_; }
  int64_t panels() const { return storage_.shape()[0]; }
  int64_t panel_bytes() const { return storage_.shape()[1]; }
  const std::byte* panel(int64_t index) const { return storage_.data() + (index * panel_bytes()); }
  /// The stored code that stands for zero. It may lie between two.
  float zero() const { return zero_; }

 private:
  int bits_;
  int64_t columns_;
  int64_t blocks_;
  float zero_;
  Tensor storage_;
};

}  // namespace narrowcast::kernels
