#pragma once

#include "ops/query.h"

namespace narrowcast::ops {

/// The axis that a DFT transforms. Its input's rank and its axis operand must be known.
int64_t dft_axis(const Query& query);

/// The number of points of a DFT, or of each frame of an STFT; kDynamic if it is unknown.
int64_t transform_length(const Query& query);

}  // namespace narrowcast::ops
