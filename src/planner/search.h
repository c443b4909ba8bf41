#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "narrowcast/progress.h"

// The search for what to keep wide. It knows nothing of graphs or formats.
namespace narrowcast::planner {

/// What each way of narrowing one site is worth, from the narrowest rung to the widest.
using Ladder = std::vector<double>;

/// A rung for each site. One past the ladder's end means that the site stays wide.
using Plan = std::vector<size_t>;

struct Judges {
  /// A quick estimate of a plan's error, for ranking.
  std::function<double(const Plan&)> probe;
  /// Whether a plan meets the budget on the samples that it may be fitted to.
  std::function<bool(const Plan&)> fits;
  /// Whether it meets the budget on the held-out samples.
  std::function<bool(const Plan&)> accepts;
};

/// A plan of high worth that `judges` accept, or nothing if none that narrows anything was.
/// It measures the harm that sites do alone, widens those that do most for their worth until the
/// plan fits, and widens further for as long as it is not accepted.
std::optional<Plan> search(const std::vector<Ladder>& ladders, double budget, const Judges& judges,
                           const Progress& progress);

}  // namespace narrowcast::planner
