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
};

}  // namespace narrowcast
