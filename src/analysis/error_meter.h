#pragma once

#include "analysis/term.h"
#include "narrowcast/tensor.h"

namespace narrowcast::analysis {

/// How a float tensor differs from its reference. The sums leave out what is not finite in either.
struct Difference {
  /// The squares of the differences, and those of the reference.
  Term squares;
  /// The reference's largest finite magnitude.
  double peak = 0;
  /// True if an element is not finite where the reference's is.
  bool overflows = false;
  /// True if an infinity or a NaN of the reference is not matched.
  bool misses_specials = false;

  void merge(const Difference& other);
};

/// The two must have one shape.
Difference difference_of(const Tensor& got, const Tensor& reference);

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
