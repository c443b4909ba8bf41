#pragma once

#include "narrowcast/tensor.h"

// Sequences share their lists, so a loop that changes one at either end takes linear time.
namespace narrowcast {

/// `position` is from zero to the length of `sequence`.
Tensor with_item(const Tensor& sequence, int64_t position, const Tensor& item);

Tensor without_item(const Tensor& sequence, int64_t position);

}  // namespace narrowcast
