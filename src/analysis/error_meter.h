#pragma once

#include <span>
#include <tuple>
#include <vector>

#include "narrowcast/tensor.h"

namespace narrowcast::analysis {

/// Rows this long are also measured without their mean: a language model's logits share an offset
/// that can dwarf the signal.
inline constexpr int64_t kLongRow = 1000;

/// The ratio of two sums over samples, and how far other samples could take it.
class Ratio {
 public:
  void add(double numerator, double denominator);
  void merge(const Ratio& other);
  auto fields() { return std::tie(d_, r_, dd_, dr_, rr_); }
  double denominator() const { return r_; }

  /// The numerator's sum, raised by `deviations` standard errors of the ratio. Where a few samples
  /// hold most of it, that is much more than the sum itself.
  double numerator(double deviations = 0) const;

 private:
  double d_ = 0;
  double r_ = 0;
  double dd_ = 0;
  double dr_ = 0;
  double rr_ = 0;
};

/// One output's error against the reference over any number of samples, as docs/accuracy.md
/// defines it. It keeps sums, not samples.
class ErrorMeter {
 public:
  void add(const Tensor& got, const Tensor& reference);
  void merge(const ErrorMeter& other);
  auto fields() { return std::tie(plain_, centred_, elements_, discrete_, mismatched_); }

  /// With a margin of `deviations` standard errors.
  double error(double deviations = 0) const;

  /// The norm by which differences are divided.
  double reference_norm() const;

 private:
  void add_floats(std::span<const double> got, std::span<const double> reference, int64_t row);
  bool has_centred_signal() const;

  Ratio plain_;
  Ratio centred_;
  double elements_ = 0;
  bool discrete_ = false;
  bool mismatched_ = false;
};

}  // namespace narrowcast::analysis
