#pragma once

#include <span>
#include <vector>

#include "narrowcast/tensor.h"

namespace narrowcast::analysis {

/// One output's error against the reference over any number of samples, as docs/accuracy.md
/// defines it. It keeps sums, not samples.
class ErrorMeter {
 public:
  void add(const Tensor& got, const Tensor& reference);

  double error() const { return error_with_margin(0); }

  /// The error if its sum over the samples were `deviations` standard errors higher. Where a few
  /// samples hold most of the error, that is much more than error().
  double error_with_margin(double deviations) const;

 private:
  /// Sums over samples of a squared difference d, and of the squared reference r.
  struct Ratio {
    double d = 0;
    double r = 0;
    double dd = 0;
    double dr = 0;
    double rr = 0;

    void add(double difference, double reference);
    double upper(double deviations) const;
  };

  void add_floats(std::span<const double> got, std::span<const double> reference, size_t row);

  Ratio plain_;
  Ratio centred_;
  double elements_ = 0;
  bool discrete_ = false;
  bool mismatched_ = false;
};

/// A meter for each output of a model, whose error is that of its worst.
class ModelError {
 public:
  void add(std::span<const Tensor> got, std::span<const Tensor> reference);
  double error() const { return error_with_margin(0); }
  double error_with_margin(double deviations) const;
  double output_error(size_t output) const { return outputs_[output].error(); }

 private:
  std::vector<ErrorMeter> outputs_;
};

}  // namespace narrowcast::analysis
