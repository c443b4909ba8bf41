#pragma once

#include <cstdint>

namespace narrowcast {

[[noreturn]] void refuse_index(int64_t index, int64_t size);

/// `index`, counted from the end if it is negative. Fails if an axis of `size` has no such place.
inline int64_t resolve_index(int64_t index, int64_t size) {
  if (static_cast<uint64_t>(index) < static_cast<uint64_t>(size)) [[likely]]
    return index;
  if (index >= 0 || index < -size) refuse_index(index, size);
  return index + size;
}

}  // namespace narrowcast
