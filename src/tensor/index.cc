#include "tensor/index.h"

#include "base/errors.h"

namespace narrowcast {

void refuse_index(int64_t index, int64_t size) {
  if (size == 0) fail("index {} is out of range, as the axis is empty", index);
  fail("index {} is out of range; expected {} to {}", index, -size, size - 1);
}

}  // namespace narrowcast
