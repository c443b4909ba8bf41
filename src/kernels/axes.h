#pragma once

#include <span>

#include "narrowcast/shape.h"

namespace narrowcast::kernels {

/// Drops axes of one, and joins neighbours that each of `strides` walks as one. At least `fewest`
/// axes are left, the first of which may have a size of one.
inline void merge_axes(Shape& shape, std::span<Dims* const> strides, int64_t fewest) {
  int64_t kept = 0;
  for (int64_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    const bool joins = kept > 0 && std::ranges::all_of(strides, [&](const Dims* each) {
                         return (*each)[kept - 1] == (*each)[axis] * shape[axis];
                       });
    if (joins) {
      shape[kept - 1] *= shape[axis];
    } else {
      shape[kept++] = shape[axis];
    }
    for (Dims* each : strides) (*each)[kept - 1] = (*each)[axis];
  }
  const int64_t missing = std::max<int64_t>(fewest - kept, 0);
  shape = Shape::filled(missing, 1) + shape.slice(0, kept);
  for (Dims* each : strides) *each = Dims::filled(missing, 0) + each->slice(0, kept);
}

/// A tensor without gaps, seen as what lies before one axis in memory, that axis, and what follows.
struct AroundAxis {
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;

  AroundAxis(const Shape& shape, const Dims& order, int64_t axis) : length(shape[axis]) {
    bool is_past = false;
    for (const int64_t other : order) {
      is_past |= other == axis;
      if (other != axis) (is_past ? inner : outer) *= shape[other];
    }
  }
};

}  // namespace narrowcast::kernels
