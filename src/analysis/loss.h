#pragma once

#include <memory>
#include <random>
#include <string>

#include "analysis/error_meter.h"
#include "narrowcast/metric.h"

namespace narrowcast::analysis {

using Outputs = std::span<const Tensor>;
using Random = std::mt19937_64;

/// What a loss has measured on some samples. Those of different samples merge.
struct LossSums {
  /// The name of the loss. Empty while there are no samples.
  std::string loss;
  /// Each output's L2 error, whatever the loss.
  std::vector<ErrorMeter> outputs;
  /// For a loss that is a mean over the samples.
  Ratio mean;
  /// For a loss that has no Hessian: the mean of the smooth one that it ranks by.
  Ratio smooth;

  /// Fails if `other` was measured with another loss.
  void merge(const LossSums& other);
  auto fields() { return std::tie(loss, outputs, mean, smooth); }

  /// What a budget limits, with a margin of `deviations` standard errors.
  double error(double deviations = 0) const;
  /// The worst output's.
  double l2_error(double deviations = 0) const;
};

/// How wrong a model's outputs are. Ranking, search and verdict all ask the same object.
///
/// Nodes are ranked by a surrogate, which is quadratic in small errors, so that the parts of
/// independent errors add up. Unless a loss overrides it, that is the outputs' squared L2 error.
class Loss {
 public:
  /// The built-in loss that parse_metric has named, or else the mean of the user's function.
  ///
  /// Nodes are ranked on one sample at a time. In a stream an error may reach the metric only
  /// later, through a carried output, so every metric then ranks by L2, which sees all outputs.
  static std::shared_ptr<const Loss> of(const Metric& metric, bool ranks_a_stream = false);

  virtual ~Loss() = default;
  virtual std::string_view name() const = 0;
  /// True if the surrogate is the square of error(), so that sensitivities predict the error.
  virtual bool is_predicted() const { return false; }
  /// A loss with the same surrogate, whose measure() may be cheaper.
  virtual const Loss& for_ranking() const { return *this; }

  /// Of one sample.
  LossSums measure(Outputs got, Outputs reference) const;
  /// The sums of one sample that has no error. They hold what errors are divided by.
  LossSums sizes(Outputs reference) const;

  /// By output: what the samples in `part` add to the surrogate of those in `whole`. For `whole`,
  /// their sizes() will do.
  virtual std::vector<double> surrogates(const LossSums& part, const LossSums& whole) const;
  /// Over all outputs.
  double surrogate(const LossSums& sums) const;

  /// A random FP64 gradient for each output of one sample, or no tensor where it is zero. The mean
  /// square of their product with a small error is what that error adds to surrogates(): their
  /// covariance is half of its Hessian.
  virtual std::vector<Tensor> probe(Outputs reference, const LossSums& whole, Random& random) const;

 private:
  /// Adds what the loss needs beyond `sums.outputs`, which are set.
  virtual void add(Outputs /*got*/, Outputs /*reference*/, LossSums& /*sums*/) const {}
};

/// The share of rows along the last axis that have their largest element in the same place.
double top1_agreement(const Tensor& got, const Tensor& reference);

}  // namespace narrowcast::analysis
