#pragma once

#include "analysis/loss.h"

namespace narrowcast::search {

/// A user's function may move in steps, as a count of changed verdicts does, and then a few samples
/// may show it no error at all. But each sample's error can be amplified until the function moves.
/// The least factors that do so tell how often the error itself will, on new samples.
class FunctionTies {
 public:
  /// `sizes` are those of all the samples. Both must outlive it.
  FunctionTies(const analysis::Loss& loss, const analysis::LossSums& sizes);

  /// One sample, for which the function gave `error`.
  void add(double error, analysis::Outputs got, analysis::Outputs reference);

  /// An upper confidence bound on the function's mean, as if each sample were `weight` independent
  /// ones. It leaves out wrong labels. For a smooth function it is no more than the mean.
  double bound(double weight) const;

  /// Labels have no small errors to amplify.
  bool holds_labels(size_t output) const;
  /// The most that each wrong one has added to the function, as a mean over the samples.
  double cost_of_label(size_t output) const { return label_costs_[output] / samples_; }

 private:
  struct Step {
    /// Of the sample's error. It is 1 where that itself moves the function.
    double factor;
    double height;
  };

  void find_step(double floor, analysis::Outputs got, analysis::Outputs reference);
  void price_labels(double floor, analysis::Outputs exact, analysis::Outputs reference);
  double tail_exponent(std::span<const Step> sorted, double weight) const;

  const analysis::Loss& loss_;
  const analysis::LossSums& sizes_;
  /// A sample that no factor moves has none.
  std::vector<Step> steps_;
  /// Summed over the samples: what the function gives where there is no error.
  double floors_ = 0;
  std::vector<double> label_costs_;
  double samples_ = 0;
};

}  // namespace narrowcast::search
