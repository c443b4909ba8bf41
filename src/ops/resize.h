#pragma once

#include "ops/query.h"

namespace narrowcast::ops {

/// Where a Resize takes its output from along one axis.
struct Sampling {
  int64_t length;
  double scale;
};

/// For a Resize whose data has a known rank and whose scales or sizes are known.
Sampling sampling(const Query& query, int64_t axis);

/// The input coordinate that output element `index` samples, by coordinate_transformation_mode.
double source_coordinate(std::string_view mode, const Sampling& sampling, int64_t input_length,
                         int64_t index);

}  // namespace narrowcast::ops
