#pragma once

#include <cstdint>
#include <span>

#include "narrowcast/dtype.h"

namespace narrowcast::kernels {

/// The left operand of a product, read where it lies. Each row is made of segments, and segment s
/// of row r starts `row_offset(r) + segments[s]` elements into the data. A matrix has one segment.
/// For a convolution over a padded channels-last image, the rows are output pixels and the segments
/// are the kernel's taps, so no patch is ever copied.
struct Patches {
  static constexpr int64_t kOneSegment[] = {0};

  const void* data = nullptr;
  /// fp32, or what the weights' kernel multiplies, such as uint8 codes around `zero_point`.
  DType dtype = DType::kF32;
  int32_t zero_point = 0;
  int64_t rows = 0;
  /// Used where `row_offsets` is null.
  int64_t row_stride = 0;
  const int64_t* row_offsets = nullptr;
  std::span<const int64_t> segments = kOneSegment;
  /// A lone fp32 row is summed in the same order as one among many, at a small cost in speed.
  bool in_order = false;

  Patches slice(int64_t first, int64_t count) const {
    Patches part = *this;
    part.rows = count;
    if (row_offsets) {
      part.row_offsets += first;
    } else {
      part.data = static_cast<const char*>(data) + (first * row_stride * size_of(dtype));
    }
    return part;
  }

  int64_t row_offset(int64_t row) const {
    return row_offsets ? row_offsets[row] : row * row_stride;
  }
};

}  // namespace narrowcast::kernels
