#pragma once

#include "analysis/term.h"
#include "narrowcast/tensor.h"

namespace narrowcast::analysis {

/// The plain error of a tensor inside a model, over any number of samples: a ratio of L2 norms, or
/// the share of integers that differ. OutputMeter judges a model's outputs.
class ErrorMeter {
 public:
  void add(const Tensor& got, const Tensor& reference);
  double error() const;

 private:
  Term sums_;
  double elements_ = 0;
  bool discrete_ = false;
};

}  // namespace narrowcast::analysis
