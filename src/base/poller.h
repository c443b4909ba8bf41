#pragma once

#include <cstdint>

#include "narrowcast/interruption.h"

namespace narrowcast {

/// Checks for an Interruption in a loop whose steps are too short to check at each.
class Poller {
 public:
  /// Counts more `work` as done, in elements or in nanoseconds.
  void advance(int64_t work = 1) {
    left_ -= work;
    if (left_ > 0) return;
    left_ = kWorkBetweenChecks;
    Interruption::check();
  }

 private:
  static constexpr int64_t kWorkBetweenChecks = 1 << 16;

  int64_t left_ = kWorkBetweenChecks;
};

}  // namespace narrowcast
