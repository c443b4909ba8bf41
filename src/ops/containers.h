#pragma once

#include "ops/query.h"

namespace narrowcast::ops {

/// Whether a SplitToSequence's parts lose the axis that they are split along, if that is known.
std::optional<bool> split_drops_axis(const Query& query);

}  // namespace narrowcast::ops
