#include "analysis/error_meter.h"

#include <cmath>
#include <limits>

namespace narrowcast::analysis {
namespace {

// The sums of squares of the differences and of the reference, around the given means.
std::pair<double, double> squares(std::span<const double> got, std::span<const double> reference,
                                  double got_mean, double reference_mean) {
  double difference = 0;
  double size = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    if (!std::isfinite(reference[i])) continue;
    const double expected = reference[i] - reference_mean;
    const double gap = got[i] - got_mean - expected;
    difference += gap * gap;
    size += expected * expected;
  }
  return {difference, size};
}

double finite_mean(std::span<const double> row) {
  double sum = 0;
  double count = 0;
  for (const double value : row) {
    if (!std::isfinite(value)) continue;
    sum += value;
    ++count;
  }
  return count > 0 ? sum / count : 0;
}

}  // namespace

void Ratio::add(double numerator, double denominator) {
  d_ += numerator;
  r_ += denominator;
  dd_ += numerator * numerator;
  dr_ += numerator * denominator;
  rr_ += denominator * denominator;
}

void Ratio::merge(const Ratio& other) {
  d_ += other.d_;
  r_ += other.r_;
  dd_ += other.dd_;
  dr_ += other.dr_;
  rr_ += other.rr_;
}

double Ratio::numerator(double deviations) const {
  if (deviations == 0 || d_ == 0 || std::isinf(d_)) return d_;
  const double ratio = r_ > 0 ? d_ / r_ : 0;
  const double spread = std::sqrt(std::max(0.0, dd_ - (2 * ratio * dr_) + (ratio * ratio * rr_)));
  // On a log scale, as squared errors are skewed far to the right.
  return d_ * std::exp(deviations * std::min(spread / d_, 1.0));
}

void ErrorMeter::add(const Tensor& got, const Tensor& reference) {
  if (got.shape() != reference.shape() || is_float(got.dtype()) != is_float(reference.dtype())) {
    mismatched_ = true;
    return;
  }
  elements_ += static_cast<double>(got.size());
  discrete_ = !is_float(reference.dtype());
  if (!discrete_) {
    const Tensor a = got.contiguous(DType::kF64);
    const Tensor b = reference.contiguous(DType::kF64);
    add_floats(std::span(a.data<double>(), a.size()), std::span(b.data<double>(), b.size()),
               got.rank() > 0 ? got.shape().back() : 1);
    return;
  }
  const std::vector<int64_t> a = got.to_vector<int64_t>();
  const std::vector<int64_t> b = reference.to_vector<int64_t>();
  double differing = 0;
  for (size_t i = 0; i < a.size(); ++i) differing += a[i] != b[i] ? 1 : 0;
  plain_.add(differing, static_cast<double>(a.size()));
}

void ErrorMeter::merge(const ErrorMeter& other) {
  plain_.merge(other.plain_);
  centred_.merge(other.centred_);
  elements_ += other.elements_;
  discrete_ |= other.discrete_;
  mismatched_ |= other.mismatched_;
}

void ErrorMeter::add_floats(std::span<const double> got, std::span<const double> reference,
                            int64_t row) {
  for (size_t i = 0; i < got.size(); ++i) {
    if (std::isfinite(got[i]) && std::isfinite(reference[i])) continue;
    mismatched_ |= got[i] != reference[i] && !(std::isnan(got[i]) && std::isnan(reference[i]));
  }
  const auto [difference, size] = squares(got, reference, 0, 0);
  plain_.add(difference, size);
  if (row < kLongRow) return;
  double centred_difference = 0;
  double centred_size = 0;
  for (size_t first = 0; first < got.size(); first += row) {
    const auto a = got.subspan(first, row);
    const auto b = reference.subspan(first, row);
    const auto [row_difference, row_size] = squares(a, b, finite_mean(a), finite_mean(b));
    centred_difference += row_difference;
    centred_size += row_size;
  }
  centred_.add(centred_difference, centred_size);
}

// Of a constant row nothing is left but the rounding of its mean, which is no signal.
bool ErrorMeter::has_centred_signal() const {
  return centred_.denominator() > 1e-20 * plain_.denominator();
}

double ErrorMeter::error(double deviations) const {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (mismatched_) return kInfinity;
  if (elements_ == 0) return 0;
  if (discrete_) return plain_.numerator(deviations) / elements_;
  const double size = plain_.denominator();
  double squared = plain_.numerator(deviations) / (size > 0 ? size : elements_);
  if (has_centred_signal()) {
    squared = std::max(squared, centred_.numerator(deviations) / centred_.denominator());
  }
  return std::isnan(squared) ? kInfinity : std::sqrt(squared);
}

double ErrorMeter::reference_norm() const {
  if (has_centred_signal()) return std::sqrt(centred_.denominator());
  return std::sqrt(plain_.denominator() > 0 ? plain_.denominator() : std::max(elements_, 1.0));
}

}  // namespace narrowcast::analysis
