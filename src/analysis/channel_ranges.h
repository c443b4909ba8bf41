#pragma once

#include <vector>

#include "tensor/views.h"

namespace narrowcast::analysis {

/// Running statistics for each index along one axis.
struct ChannelRanges {
  /// The largest magnitudes.
  std::vector<double> peaks;
  std::vector<double> sums;
  std::vector<double> squares;
  /// Elements seen in each channel.
  double count = 0;

  /// `axis` may be negative.
  void add(const Tensor& tensor, int64_t axis);
};

}  // namespace narrowcast::analysis
