#pragma once

#include "narrowcast/shape.h"

namespace narrowcast {

/// The index of the element that is number `position` in row-major order.
inline Dims index_at(int64_t position, const Shape& shape) {
  Dims index = shape;
  for (int64_t axis = shape.size(); axis-- > 0; position /= shape[axis]) {
    index[axis] = position % shape[axis];
  }
  return index;
}

}  // namespace narrowcast
