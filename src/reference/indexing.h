#pragma once

#include <cstdint>

namespace narrowcast::reference {

[[noreturn]] void refuse_index(int64_t index, int64_t size);

/// `index`, counted from the end if it is negative. Fails if an axis of `size` has no such place.
inline int64_t resolve_index(int64_t index, int64_t size) {
  if (index < -size || index >= size) refuse_index(index, size);
  return index < 0 ? index + size : index;
}

}  // namespace narrowcast::reference
