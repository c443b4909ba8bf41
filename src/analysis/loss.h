#pragma once

#include "analysis/output_meter.h"
#include "analysis/scorers.h"
#include "narrowcast/conversion.h"
#include "narrowcast/metric.h"

namespace narrowcast::analysis {

/// What a loss has measured on some samples. Those of different samples merge.
struct LossSums {
  /// The name of the loss. Empty while there are no samples.
  std::string loss;
  /// Each output's error, whatever the loss.
  std::vector<OutputMeter> outputs;
  /// For a metric: by output, or only one for a user's function.
  std::vector<Score> scores;

  /// Fails if `other` was measured with another loss.
  void merge(const LossSums& other);
  auto fields() { return std::tie(loss, outputs, scores); }
  void adopt_parts(const LossSums& more);

  /// Null for the L2 error, and for a user's function.
  const Scorer* scorer() const;
  /// What a budget limits. With the model's `ports`, it names the output that sets it.
  Figure figure(std::span<const Port> ports = {}) const;
  double error() const { return figure().error; }
  /// Whether every output's own error is finite.
  bool is_finite() const;

  /// Fails if the reference gave nothing to measure against.
  void check_reference(std::span<const Port> ports) const;
};

ModeErrors in_both_modes(const Figure& strict, const Figure& fast);
/// Takes the error in one more engine into account.
void add_engine(std::string_view name, const Figure& figure, ModeErrors& errors);

/// How wrong a model's outputs are. Ranking, search and verdict all ask the same object.
///
/// Nodes are ranked by a surrogate, which is quadratic in small errors, so that the parts of
/// independent errors add up. Unless a built-in metric has its own, that is the sum of the squared
/// errors of all parts of all outputs.
class Loss {
 public:
  /// An empty `metric` is the L2 error.
  explicit Loss(Metric metric = {});
  /// For the outputs of `original`.
  ///
  /// Nodes are ranked on one sample at a time. In a stream an error may reach the metric only
  /// later, through a carried output, so every metric then ranks by L2, which sees all outputs.
  Loss(Metric metric, const ir::Module& original, bool ranks_a_stream);

  /// Null for the L2 error, and for a user's function.
  const Scorer* scorer() const { return scorer_; }
  bool is_function() const { return metric_ && !scorer_; }
  /// A user's function of outputs that were made up. It is infinite where that has no value:
  /// where it gives NaN, or throws a std::exception.
  double try_function(Outputs got, Outputs reference) const;
  /// Whether narrowing the layers can change an output.
  bool is_computed(size_t output) const { return computed_.empty() || computed_[output]; }
  /// For a user's function: finds from one sample how much it reads each output, by spoiling each
  /// in turn. Errors in the others then hardly count in the ranking.
  void learn_outputs(Outputs reference);

  /// The power of the surrogate that the error grows as. Zero if the surrogate tells only an order.
  double exponent() const;
  /// A loss with the same surrogate, whose measure() may be cheaper.
  Loss for_ranking() const;

  std::vector<AlignedOutput> align(Outputs got, Outputs reference) const {
    return analysis::align(got, reference, selections_);
  }
  /// Of one sample.
  LossSums measure(Outputs got, Outputs reference) const {
    return measure(got, reference, align(got, reference));
  }
  LossSums measure(Outputs got, Outputs reference, std::span<const AlignedOutput> aligned) const;
  /// Of outputs that were made up. A user's function scores by how much they raise it.
  LossSums measure_made_up(Outputs got, Outputs reference) const;
  /// The sums of one sample that has no error. They hold what errors are divided by.
  LossSums sizes(Outputs reference) const { return for_ranking().measure(reference, reference); }

  /// By output: what the samples in `part` add to the surrogate of those in `whole`. For `whole`,
  /// their sizes() will do.
  std::vector<double> surrogates(const LossSums& part, const LossSums& whole) const;
  /// Over all outputs.
  double surrogate(const LossSums& sums) const;

  /// A random FP64 gradient for each output of one sample, or no tensor where it is zero. The mean
  /// square of their product with a small error is what that error adds to surrogates(): their
  /// covariance is half of its Hessian.
  std::vector<Tensor> probe(Outputs reference, const LossSums& whole, Random& random) const;

 private:
  double weight_of(size_t output) const;
  bool is_scored(size_t output, const Tensor& reference) const;
  std::vector<Score> score(std::span<const AlignedOutput> outputs, Outputs reference) const;
  double call_function(Outputs got, Outputs reference) const;

  Metric metric_;
  const Scorer* scorer_ = nullptr;
  Selections selections_;
  std::vector<bool> computed_;
  bool ranks_a_stream_ = false;
  bool ranks_by_l2_ = true;
  /// By output, what spoiling it has cost a user's function.
  std::vector<double> responses_;
};

}  // namespace narrowcast::analysis
