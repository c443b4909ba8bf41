#pragma once

#include <functional>
#include <optional>
#include <vector>

// The search for what to keep wide. It knows nothing of graphs or formats.
namespace narrowcast::search {

/// What each way of narrowing one site is worth, in descending order.
using Ladder = std::vector<double>;

/// A rung for each site. One past the ladder's end means that the site stays wide.
using Plan = std::vector<size_t>;

/// By site and rung: the squared L2 error that it causes alone.
using Harms = std::vector<std::vector<double>>;

struct Measurement {
  /// In the budget's terms.
  double error = 0;
  /// An upper confidence bound on the error of as many new samples.
  double upper_bound = 0;
  /// In the terms of the ranking: see analysis::Loss.
  double surrogate = 0;
};

struct Judges {
  /// Called at most once, and only if the narrowest plan fails.
  std::function<Harms()> rank;
  /// A plan's error on the samples that it may be fitted to.
  std::function<Measurement(const Plan&)> measure;
  /// Whether it meets the budget on the held-out samples.
  std::function<bool(const Plan&)> accepts;
  /// False if the budget is on a metric, of which harms tell only the order.
  bool budget_is_l2 = true;
};

/// A plan of high worth that `judges` accept, or nothing if none that narrows anything was.
/// It widens the sites that do most harm for their worth until the plan fits, and widens further
/// for as long as it is not accepted.
std::optional<Plan> search(const std::vector<Ladder>& ladders, double budget, const Judges& judges);

}  // namespace narrowcast::search
