#pragma once

#include "targets/c/schedule.h"

namespace narrowcast::targets::c {

/// Places in the one array that holds all of a network's working memory.
struct Arena {
  /// By buffer.
  std::vector<int64_t> offsets;
  /// By band.
  std::vector<int64_t> scratch_offsets;
  int64_t bytes = 0;
};

Arena plan_arena(const Network& network, const Schedule& schedule);

}  // namespace narrowcast::targets::c
