#include "analysis/output_details.h"

#include <cmath>

#include "analysis/output_meter.h"
#include "analysis/scores.h"

namespace narrowcast::analysis {

void DetailMeter::consider(double error, size_t number, const std::string& label) {
  const double worst = details_.worst_sample_error;
  if (worst_label_.empty() || error > worst || (error == worst && number < details_.worst_sample)) {
    details_.worst_sample = number;
    details_.worst_sample_error = error;
    worst_label_ = label;
  }
}

void DetailMeter::merge(const DetailMeter& other) {
  consider(other.details_.worst_sample_error, other.details_.worst_sample, other.worst_label_);
  details_.max_absolute_error =
      std::max(details_.max_absolute_error, other.details_.max_absolute_error);
  product_ += other.product_;
  got_squares_ += other.got_squares_;
  reference_squares_ += other.reference_squares_;
  rows_ += other.rows_;
  agreeing_rows_ += other.agreeing_rows_;
  if (channels_.empty()) channels_.resize(other.channels_.size());
  has_channels_ &= other.has_channels_ &&
                   (other.channels_.empty() || other.channels_.size() == channels_.size());
  for (size_t i = 0; i < other.channels_.size() && has_channels_; ++i) {
    channels_[i].first += other.channels_[i].first;
    channels_[i].second += other.channels_[i].second;
  }
}

void DetailMeter::add(const AlignedOutput& output, double error, size_t number,
                      const std::string& label) {
  const auto& [got, reference] = std::tie(output.got, output.reference);
  consider(error, number, label);
  if (std::isinf(error)) details_.max_absolute_error = INFINITY;
  if (got.shape() != reference.shape()) return;
  const std::vector<double> a = got.to_vector<double>();
  const std::vector<double> b = is_float(got.dtype()) ? Comparison(reference, reference).reference
                                                      : reference.to_vector<double>();
  for (size_t i = 0; i < a.size(); ++i) {
    if (!std::isfinite(a[i]) || !std::isfinite(b[i])) continue;
    details_.max_absolute_error = std::max(details_.max_absolute_error, std::abs(a[i] - b[i]));
    product_ += a[i] * b[i];
    got_squares_ += a[i] * a[i];
    reference_squares_ += b[i] * b[i];
  }
  if (!is_float(got.dtype()) || got.rank() == 0 || got.size() == 0) return;
  add_channels(got.shape(), a, b);
  // A matrix of classes, or a language model's logits. Other last axes are features.
  const int64_t length = got.shape().back();
  if (length > 1 && (got.rank() <= 2 || length >= kLongRow)) {
    const int64_t rows = got.size() / length;
    rows_ += static_cast<double>(rows);
    agreeing_rows_ += static_cast<double>(rows) * top1_agreement(got, reference);
  }
}

void DetailMeter::add_channels(const Shape& shape, std::span<const double> got,
                               std::span<const double> reference) {
  const int64_t axis = channel_axis(shape.size());
  const int64_t count = shape[axis];
  has_channels_ &= count > 1 && (channels_.empty() || std::ssize(channels_) == count);
  if (!has_channels_) return;
  channels_.resize(count);
  const size_t inner = shape.from(axis + 1).elements();
  for (size_t i = 0; i < got.size(); ++i) {
    if (!std::isfinite(reference[i])) continue;
    auto& [difference, size] = channels_[i / inner % count];
    difference += std::isfinite(got[i]) ? std::pow(got[i] - reference[i], 2) : INFINITY;
    size += reference[i] * reference[i];
  }
}

OutputDetails DetailMeter::details() const {
  OutputDetails details = details_;
  const double norms = std::sqrt(got_squares_) * std::sqrt(reference_squares_);
  details.cosine = norms > 0 ? product_ / norms : got_squares_ == reference_squares_ ? 1 : 0;
  if (rows_ > 0) details.top1_agreement = agreeing_rows_ / rows_;
  // Channels that hold next to nothing, such as classes that never occur, are measured against a
  // thousandth of the average channel's norm. Their own would make any noise look huge.
  const double least = 1e-6 * reference_squares_ / static_cast<double>(channels_.size());
  for (size_t i = 0; i < channels_.size() && has_channels_ && least > 0; ++i) {
    const double error = std::sqrt(channels_[i].first / std::max(channels_[i].second, least));
    if (details.worst_channel && error <= details.worst_channel_error) continue;
    details.worst_channel = static_cast<int64_t>(i);
    details.worst_channel_error = error;
  }
  return details;
}

}  // namespace narrowcast::analysis
