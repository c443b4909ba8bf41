#pragma once

#include "analysis/error_meter.h"
#include "narrowcast/findings.h"

namespace narrowcast::analysis {

/// Finds where in one output, and in which sample, the error lies.
class DetailMeter {
 public:
  void add(const Tensor& got, const Tensor& reference);
  OutputDetails details() const;

 private:
  void add_channels(const Shape& shape, std::span<const double> got,
                    std::span<const double> reference);

  OutputDetails details_;
  size_t samples_ = 0;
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
