#pragma once

#include <map>

#include "analysis/loss.h"
#include "search/decisions.h"
#include "search/function_ties.h"
#include "search/near_ties.h"

namespace narrowcast::search {

/// An upper confidence bound on the mean error of new samples, from that of independent ones.
double bound_of_mean(const std::map<size_t, analysis::Term>& by_sample);

/// How large the error of new samples may be, judged from those that were measured.
/// docs/budgets.md has the method, and how often it holds.
class Margin {
 public:
  /// `sizes` are those of all the samples, and show the outputs' parts. The arguments must outlive
  /// it.
  Margin(const analysis::Loss& loss, const analysis::LossSums& sizes, const Decisions& decisions,
         bool is_stream);

  /// Samples of one `cluster` are alike, and tell no more than one. After the model's outputs,
  /// `got` and `reference` may hold the decisions' scores.
  void add(size_t cluster, const analysis::LossSums& sample, analysis::Outputs got,
           analysis::Outputs reference);

  /// Of all that were added.
  const analysis::LossSums& sums() const { return sums_; }
  /// An upper confidence bound, as if there were `times` as many samples.
  double upper_bound(double times = 1) const;
  /// What it would be if flips at thresholds were the only error.
  double bound_of_jumps() const;

 private:
  /// One ratio that the budget limits.
  struct Criterion {
    size_t output = 0;
    /// Absent for a metric.
    std::optional<analysis::Part> part;
    analysis::Scorer::Kind kind = analysis::Scorer::Kind::kMean;
    std::map<size_t, analysis::Term> by_cluster;
    NearTies ties;
    /// For probabilities: how many of them a near tie moves.
    double classes_in_tie = 1;
  };

  /// What the samples show of one threshold.
  struct Crossings {
    NearTies ties;
    double seen = 0;
    /// False if a program has lost the scores.
    bool is_known = true;
  };

  /// What flips that these samples do not show will add to the error of a criterion.
  struct Jumps {
    /// In as many samples as these.
    double in_all = 0;
    double in_worst_sample = 0;
  };

  static analysis::Term term_of(const Criterion& criterion, const analysis::LossSums& sample);
  void add_crossings(analysis::Outputs got, analysis::Outputs reference);
  Jumps jumps_in(const Criterion& criterion, double times) const;
  double bound_with_jumps(const Criterion& criterion, analysis::Term total, double times) const;
  void choose_criteria(const analysis::LossSums& sample);
  void add_ties(Criterion& criterion, analysis::Outputs got, analysis::Outputs reference) const;
  double independence() const;
  double bound_of(const Criterion& criterion, double times) const;
  double bound_between_steps(const FunctionTies& function, double times) const;

  const analysis::LossSums& sizes_;
  const Decisions& decisions_;
  bool is_stream_;
  analysis::LossSums sums_;
  std::vector<Criterion> criteria_;
  /// For a user's function, with the outputs of labels that it may read.
  std::optional<FunctionTies> function_;
  std::vector<Criterion> labels_;
  /// By threshold.
  std::vector<Crossings> crossings_;
  double samples_ = 0;
};

}  // namespace narrowcast::search
