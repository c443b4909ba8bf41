#pragma once

#include "ops/query.h"

// How movement operators read their operands, for their type rules and their kernels alike.
namespace narrowcast::ops {

/// Along each axis, `count` elements `step` apart from `start`.
struct SliceBounds {
  Dims start;
  Dims count;
  Dims step;
};
/// For a Slice whose data has a known rank and whose other operands are known.
SliceBounds slice_bounds(const Query& query);

/// Elements added at each end of each axis; negative where some are removed.
struct Padding {
  Dims before;
  Dims after;
};
/// For a Pad whose data has a known rank and whose pads and axes are known.
Padding padding(const Query& query);

Dims transpose_order(const ir::Attributes& attributes, int64_t rank);

/// The dimensions of `shape` that a Shape node reports.
Dims reported_dimensions(const ir::Attributes& attributes, const Shape& shape);

}  // namespace narrowcast::ops
