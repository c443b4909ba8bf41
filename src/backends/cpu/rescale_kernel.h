#pragma once

#include "kernels/rescale.h"
#include "runtime/kernel.h"

namespace narrowcast::cpu {

/// The plan of a FusedRescale. With one operand, it rescales that. With two, it rescales their
/// product: a batch of uint8 matrices times one of int8 matrices, each around its zero point.
struct RescalePlan {
  kernels::Rescale rescale;
  int32_t left_zero_point = 0;
  int32_t right_zero_point = 0;
};

runtime::Kernel rescale_kernel(const ir::Node& node);

}  // namespace narrowcast::cpu
