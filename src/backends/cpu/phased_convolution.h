#pragma once

#include "runtime/kernel.h"

namespace narrowcast::cpu {

/// A ConvTranspose of fp32 with no dilation, as one plain convolution for each phase: the pixels of
/// the result that have the same remainders by the strides, and so meet the same taps.
runtime::Kernel phased_convolution(const Tensor& weights, const ir::Attributes& attributes);

}  // namespace narrowcast::cpu
