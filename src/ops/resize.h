#pragma once

#include <optional>

#include "ops/query.h"

namespace narrowcast::ops {

/// Where a Resize takes its output from along one axis.
struct Sampling {
  int64_t length;
  double scale;
  /// The part of the input that tf_crop_and_resize reads, as shares of its extent.
  double start = 0;
  double end = 1;

  bool changes_nothing() const { return scale == 1 && start == 0 && end == 1; }
};

/// For a Resize whose data has a known shape and whose other operands are known.
Sampling sampling(const Query& query, int64_t axis);

/// The input coordinate that output element `index` samples, by coordinate_transformation_mode.
/// Absent where it is to be the extrapolation value.
std::optional<double> source_coordinate(std::string_view mode, const Sampling& sampling,
                                        int64_t input_length, int64_t index);

}  // namespace narrowcast::ops
