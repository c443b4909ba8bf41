#pragma once

#include "kernels/winograd.h"

namespace narrowcast::kernels {

/// How a scheme's tiles cover the results along one axis of an image.
struct TileAxis {
  int64_t input = 1;
  int64_t before = 0;
  int64_t output = 1;
  /// Interpolation points in a tile.
  int64_t points = 1;
  int64_t results = 1;
  int64_t tiles = 1;
};

/// Down and across. An image of one axis has a height of one.
std::array<TileAxis, 2> tiling(Winograd scheme, const Window& window);

}  // namespace narrowcast::kernels
