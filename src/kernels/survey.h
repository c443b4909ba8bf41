#pragma once

#include <cstdint>

// Questions about a run of floats.
namespace narrowcast::kernels {

bool are_finite(const float* values, int64_t count);

/// One past the last value that is above `floor` or is NaN, and zero if there is none.
int64_t end_of_those_above(const float* values, int64_t count, float floor);

}  // namespace narrowcast::kernels
