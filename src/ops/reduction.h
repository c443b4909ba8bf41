#pragma once

#include "ops/query.h"

namespace narrowcast::ops {

/// The axes that a Reduce or Arg node removes, in ascending order. The data's rank and the axes
/// must be known.
Dims reduced_axes(const Query& query);

Shape reduced_shape(const Query& query, const Dims& axes);

}  // namespace narrowcast::ops
