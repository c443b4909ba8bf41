#include "reference/segments.h"

#include <cmath>
#include <unordered_map>
#include <unordered_set>

namespace narrowcast::reference {
namespace {

int32_t end_of_segment(std::span<const StepSize> steps, int32_t start, SegmentLimits limits) {
  // Checkpoints then take at most a twelfth of the run.
  constexpr double kNarrowEnough = 1.0 / 12;
  int64_t bytes = 0;
  int64_t alive = 0;
  std::unordered_map<int32_t, int64_t> dying_at;
  // Each segment makes whole gradients for the checkpoints that it reads, however little of them it
  // reads. It must be large enough to pay for that, or a Loop over a long sequence is quadratic.
  std::unordered_set<int32_t> checkpoints_read;
  int64_t bytes_read = 0;
  int32_t best = start + 1;
  double best_share = INFINITY;
  for (int32_t index = start; index < std::ssize(steps); ++index) {
    const StepSize& step = steps[index];
    for (const int32_t need : step.needs) {
      if (need < start && checkpoints_read.insert(need).second) bytes_read += steps[need].bytes;
    }
    bytes += step.bytes;
    dying_at[step.last_reader] += step.bytes;
    alive += step.bytes - dying_at[index];
    if (bytes < limits.least) continue;
    const double share = static_cast<double>(alive) / static_cast<double>(bytes);
    if (share <= kNarrowEnough && bytes >= bytes_read) return index + 1;
    if (share < best_share) {
      best = index + 1;
      best_share = share;
    }
    if (bytes >= limits.most) return best;
  }
  return static_cast<int32_t>(steps.size());
}

}  // namespace

std::vector<int32_t> cut_into_segments(std::span<const StepSize> steps, SegmentLimits limits) {
  std::vector<int32_t> starts{0};
  do {
    starts.push_back(end_of_segment(steps, starts.back(), limits));
  } while (starts.back() < std::ssize(steps));
  return starts;
}

}  // namespace narrowcast::reference
