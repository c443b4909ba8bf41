#pragma once

#include <functional>
#include <optional>
#include <vector>

// The search for what to keep wide. It knows nothing of graphs or formats.
namespace narrowcast::search {

/// What each candidate of one group of nodes gains in speed or size, in descending order.
using Gains = std::vector<double>;
/// A candidate for each group. One past the last stands for the group's fallback, usually fp32.
using Plan = std::vector<size_t>;
/// By group and candidate: the squared error that it causes alone.
using Sensitivities = std::vector<std::vector<double>>;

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
  std::function<Sensitivities()> rank;
  /// A plan's error on the samples that it may be fitted to.
  std::function<Measurement(const Plan&)> measure;
  /// Whether it meets the budget on the held-out samples.
  std::function<bool(const Plan&)> accepts;
  /// False if the budget is on a metric, of which sensitivities tell only the order.
  bool budget_is_l2 = true;
  /// Whether the plan of all fallbacks is a result too, as for a target without fp32.
  bool widest_counts = false;
};

/// A plan of high gain that `judges` accept, or nothing if none that narrows anything was.
/// Precision rises first where it removes most error per unit of gain, until the plan fits, and
/// further for as long as it is not accepted.
std::optional<Plan> search(const std::vector<Gains>& gains, double budget, const Judges& judges);

}  // namespace narrowcast::search
