#pragma once

#include <vector>

#include "narrowcast/tensor.h"

namespace narrowcast::search {

/// NaN where the probability's own rounding could have moved it more than the logit's noise.
double resolved_log(double probability);
double resolved_logit(double probability);

/// An upper confidence bound on the mean of a Poisson `count`, as if each event were `weight`
/// independent ones.
double most_events(double count, double weight);

/// A confident classifier errs only where two classes nearly tie, and a few samples may hold no
/// such case. But every sample shows the noise in the logits, and how far it is from a tie. This
/// estimates from those what new samples will bring.
class NearTies {
 public:
  struct Estimate {
    /// Near a tie: how many decisions there are for each unit of the gap between the leaders.
    double density = 0;
    double decisions = 0;
    /// Of the noise in a gap.
    double variance = 0;
    /// The mean square of the probability that the two leading classes hold together.
    double mass = 1;

    /// How many decisions the noise turns.
    double flips() const;
  };

  /// Rows of logits or of probabilities, along the last axis.
  void add_rows(const Tensor& got, const Tensor& reference);
  /// Probabilities that each stand alone, as after a sigmoid.
  void add_probabilities(const Tensor& got, const Tensor& reference);
  /// Values that are compared with `level`.
  void add_levels(const Tensor& got, const Tensor& reference, double level);

  /// With upper confidence bounds, as if each decision were `weight` independent ones.
  Estimate estimate(double weight) const;

 private:
  struct Decision {
    /// Between the two leading logits.
    double gap;
    /// NaN where rounding has left no trace of it.
    double squared_noise;
    double mass = 1;
  };

  void add(const Decision& decision);

  /// A max-heap of those with the smallest gaps.
  std::vector<Decision> closest_;
  double decisions_ = 0;
};

}  // namespace narrowcast::search
