#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace narrowcast::reference {

/// How large the segments of a tape are, in bytes of results.
struct SegmentLimits {
  /// A run that is smaller than this is held whole.
  int64_t least = int64_t{4} << 20;
  /// A segment ends here even if it has found no narrow place.
  int64_t most = int64_t{512} << 20;
  /// The most that checkpoints take in memory, and likewise the gradients that cross a cut.
  int64_t resident = int64_t{64} << 20;
};

/// What cutting a tape needs to know of one step.
struct StepSize {
  int64_t bytes = 0;
  /// The steps whose results it reads.
  std::span<const int32_t> needs;
  /// The last step that reads its own results, or else itself.
  int32_t last_reader = 0;
};

/// The first step of each segment, and then the number of steps. A segment ends where little is
/// alive, as between two layers, because all that later segments read must be kept as checkpoints.
std::vector<int32_t> cut_into_segments(std::span<const StepSize> steps, SegmentLimits limits);

}  // namespace narrowcast::reference
