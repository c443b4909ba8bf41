#pragma once

#include <cstdint>

namespace narrowcast {

/// For a count that is not negative and a positive divisor.
constexpr int64_t divide_up(int64_t count, int64_t divisor) {
  return (count + divisor - 1) / divisor;
}

constexpr int64_t round_up(int64_t count, int64_t multiple) {
  return divide_up(count, multiple) * multiple;
}

}  // namespace narrowcast
