#include "analysis/error_meter.h"

#include <cmath>
#include <limits>

namespace narrowcast::analysis {
namespace {

// Rows this long are also measured without their mean: a language model's logits share an offset
// that can dwarf the signal.
constexpr size_t kLongRow = 1000;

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

void ErrorMeter::Ratio::add(double difference, double reference) {
  d += difference;
  r += reference;
  dd += difference * difference;
  dr += difference * reference;
  rr += reference * reference;
}

double ErrorMeter::Ratio::upper(double deviations) const {
  if (deviations == 0 || d == 0) return d;
  const double ratio = r > 0 ? d / r : 0;
  const double spread = std::sqrt(std::max(0.0, dd - (2 * ratio * dr) + (ratio * ratio * rr)));
  // On a log scale, as squared errors are skewed far to the right.
  return d * std::exp(deviations * std::min(spread / d, 1.0));
}

void ErrorMeter::add(const Tensor& got, const Tensor& reference) {
  if (got.shape() != reference.shape() || is_float(got.dtype()) != is_float(reference.dtype())) {
    mismatched_ = true;
    return;
  }
  elements_ += static_cast<double>(got.size());
  discrete_ = !is_float(reference.dtype());
  if (!discrete_) {
    add_floats(got.to_vector<double>(), reference.to_vector<double>(),
               got.rank() > 0 ? got.shape().back() : 1);
    return;
  }
  const std::vector<int64_t> a = got.to_vector<int64_t>();
  const std::vector<int64_t> b = reference.to_vector<int64_t>();
  double differing = 0;
  for (size_t i = 0; i < a.size(); ++i) differing += a[i] != b[i] ? 1 : 0;
  plain_.add(differing, static_cast<double>(a.size()));
}

void ErrorMeter::add_floats(std::span<const double> got, std::span<const double> reference,
                            size_t row) {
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

double ErrorMeter::error_with_margin(double deviations) const {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (mismatched_) return kInfinity;
  if (elements_ == 0) return 0;
  if (discrete_) return plain_.upper(deviations) / elements_;
  double squared = plain_.upper(deviations) / (plain_.r > 0 ? plain_.r : elements_);
  // Of a constant row nothing is left but the rounding of its mean, which is no signal.
  if (centred_.r > 1e-20 * plain_.r) {
    squared = std::max(squared, centred_.upper(deviations) / centred_.r);
  }
  return std::isnan(squared) ? kInfinity : std::sqrt(squared);
}

void ModelError::add(std::span<const Tensor> got, std::span<const Tensor> reference) {
  outputs_.resize(reference.size());
  for (size_t i = 0; i < reference.size(); ++i) outputs_[i].add(got[i], reference[i]);
}

double ModelError::error_with_margin(double deviations) const {
  double worst = 0;
  for (const ErrorMeter& output : outputs_) {
    worst = std::max(worst, output.error_with_margin(deviations));
  }
  return worst;
}

}  // namespace narrowcast::analysis
