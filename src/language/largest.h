#pragma once

#include <span>

#include "narrowcast/generation.h"

namespace narrowcast::language {

/// The places of every score from some threshold up, in no particular order. They are at least
/// `count`, unless scores are NaN, and seldom half as many again.
Tokens find_largest(std::span<const float> scores, int64_t count);

}  // namespace narrowcast::language
