#pragma once

#include "narrowcast/shape.h"

namespace narrowcast {

/// The geometry of a convolution or pool, with one entry for each spatial axis. Output position
/// o and tap t read input position o * strides + t * dilations - before.
struct Window {
  Dims input;
  Dims kernel;
  Dims strides;
  Dims dilations;
  Dims before;
  Dims after;
  Dims output;

  /// How many input positions `count` neighbouring outputs span.
  int64_t reach(int64_t axis, int64_t count = 1) const {
    return ((count - 1) * strides[axis]) + ((kernel[axis] - 1) * dilations[axis]) + 1;
  }
};

}  // namespace narrowcast
