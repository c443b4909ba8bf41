#pragma once

#include "narrowcast/tensor.h"

namespace narrowcast::kernels {

/// True if `pixels`, which is [batch, ..., 3] of bytes or 32-bit words, lies as three dense planes.
bool lies_in_three_planes(const Tensor& pixels);

/// Converts such a planar image, as most model inputs are, to channels-last.
Tensor interleave_planes(const Tensor& pixels);

}  // namespace narrowcast::kernels
