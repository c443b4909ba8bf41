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
/// By group and candidate: what it alone adds to the surrogate.
using Sensitivities = std::vector<std::vector<double>>;

inline constexpr int kMoreSamples = 4;

struct Measurement {
  /// In the budget's terms.
  double error = 0;
  /// An upper confidence bound on the error of new samples.
  double upper_bound = 0;
  /// In the terms of the ranking: see analysis::Loss.
  double surrogate = 0;
  /// What the bound would be with kMoreSamples times as many samples like these.
  double bound_with_more = 0;
  /// What it would be if flips at thresholds were the only error.
  double bound_of_jumps = 0;
};

struct Judges {
  /// Called at most once, and only if the narrowest plan fails.
  std::function<Sensitivities()> rank;
  /// A plan's error on the samples that it may be fitted to.
  std::function<Measurement(const Plan&)> measure;
  /// Whether it meets the budget on the held-out samples.
  std::function<bool(const Plan&)> accepts;
  /// The power of the surrogate that the error grows as. Zero if it tells only an order.
  double exponent = 0.5;
  /// Whether the plan of all fallbacks is a result too, as for a target without fp32.
  bool widest_counts = false;
  /// The share of the narrowest plan's gain that is not worth one more measurement.
  double tolerance = 0;
  /// By group: whether its error can flip a threshold, which sensitivities do not show. It may be
  /// empty.
  std::vector<bool> causes_jumps;
};

/// About the largest surrogate that a plan within `budget` can have, judged from one `measured`
/// plan.
double surrogate_within(double budget, const Measurement& measured, double exponent);

/// The least budget that a plan fits. One run of it is one draw of its rounding errors, and a
/// search that tries many finds a lucky one. Its `predicted` surrogate averages many draws, so that
/// must fit too.
double least_budget(const Measurement& measured, double predicted, double exponent);

double gain_of(const Plan& plan, const std::vector<Gains>& gains);
/// The sum of its candidates' sensitivities.
double predicted_surrogate(const Plan& plan, const Sensitivities& sensitivities);

/// The plans that the search passes on its way from the narrowest to the widest. Between those two
/// there are at most `most`, evenly spread by gain.
std::vector<Plan> plans_in_order(const std::vector<Gains>& gains,
                                 const Sensitivities& sensitivities, int most);

/// A plan of high gain that `judges` accept, or nothing if none that narrows anything was.
/// Precision rises first where it removes most error per unit of gain, until the plan fits, and
/// further for as long as it is not accepted.
std::optional<Plan> search(const std::vector<Gains>& gains, double budget, const Judges& judges);

}  // namespace narrowcast::search
