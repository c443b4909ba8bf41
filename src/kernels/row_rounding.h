#pragma once

#include <cstddef>

#include "formats/encoding.h"
#include "kernels/patches.h"

namespace narrowcast::kernels {

/// What is done to a row before it is rounded: (x - offsets) * factors, and then a Hadamard
/// transform of each block. Offsets and a rotation come only with factors.
struct RowTransform {
  static constexpr int64_t kLongestRotation = 128;

  const float* offsets = nullptr;
  const float* factors = nullptr;
  /// The size of a block: a power of two, from 8 to kLongestRotation, that divides the row. Or one.
  int64_t rotation = 1;

  /// For a transform that has factors.
  void apply(const float* from, int64_t length, float* to) const;
};

/// Rounds fp32 rows to uint8 or int16 codes, each row with a scale of its own, or to bf16,
/// which has no scale and no transform.
struct RowRounding {
  Encoding encoding;
  /// Of one segment of a row.
  int64_t length = 0;
  int64_t segments = 1;
  /// Only for rows of one segment.
  RowTransform transform;

  /// How many codes lie from the start of one segment to that of the next: whole steps of a
  /// product.
  int64_t spacing() const;
  /// How many codes are written for a row: whole vectors, filled up with the code for zero.
  int64_t row_codes() const;
  int64_t row_bytes() const { return row_codes() * size_of(encoding.dtype); }
  int64_t scratch_bytes() const;

  /// Writes each row's codes `stride` bytes after the last one's.
  void round(const Patches& rows, std::byte* codes, int64_t stride, float* scales,
             std::byte* scratch) const;
};

/// Rounds each column of an fp32 matrix, whose `width` is whole vectors, to kInt16Weights. Writes a
/// step for each two rows, as a panel has them, and then a row of the columns' fp32 scales.
void round_columns(const float* matrix, int64_t rows, int64_t width, std::byte* panel);

/// Writes `width` columns, which are whole vectors, of int16 rows as the steps of a panel.
void pair_rows(const int16_t* matrix, int64_t rows, int64_t stride, int64_t width,
               std::byte* panel);

}  // namespace narrowcast::kernels
