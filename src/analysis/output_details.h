#pragma once

#include "analysis/row_matching.h"
#include "narrowcast/findings.h"

namespace narrowcast::analysis {

/// Finds where in one output, and in which sample, the error lies.
class DetailMeter {
 public:
  /// For the sample of this number and label, whose own `error` is given.
  void add(const AlignedOutput& output, double error, size_t number, const std::string& label);
  void merge(const DetailMeter& other);
  auto fields() {
    return std::tie(details_.max_absolute_error, details_.worst_sample, details_.worst_sample_error,
                    worst_label_, product_, got_squares_, reference_squares_, rows_, agreeing_rows_,
                    channels_, has_channels_);
  }

  OutputDetails details() const;
  const std::string& worst_label() const { return worst_label_; }

 private:
  void consider(double error, size_t number, const std::string& label);
  void add_channels(const Shape& shape, std::span<const double> got,
                    std::span<const double> reference);

  OutputDetails details_;
  std::string worst_label_;
  double product_ = 0;
  double got_squares_ = 0;
  double reference_squares_ = 0;
  double rows_ = 0;
  double agreeing_rows_ = 0;
  /// For each channel, the squared difference and the squared reference.
  std::vector<std::pair<double, double>> channels_;
  bool has_channels_ = true;
};

/// The axis of an activation's channels: the second for images, and otherwise the last.
inline int64_t channel_axis(int64_t rank) { return rank >= 4 ? 1 : rank - 1; }

}  // namespace narrowcast::analysis
