#pragma once

#include "runtime/kernel.h"
#include "tensor/window.h"

namespace narrowcast::cpu {

/// Makes a ConvTranspose's result, channels-last, and fills it with the bias if it `needs_bias`.
/// Returns the window, or nothing if the result is complete.
std::optional<Window> start_transposed_result(const runtime::Call& call,
                                              bool (*needs_bias)(const Window&));

/// A ConvTranspose of fp32 with no dilation, as one plain convolution for each phase: the pixels of
/// the result that have the same remainders by the strides, and so meet the same taps.
runtime::Kernel phased_convolution(const Tensor& weights, const ir::Attributes& attributes);

/// The same as a single convolution, whose channels are those of all phases. It must have one
/// group, at most three axes, and strides that divide the kernel.
runtime::Kernel shuffled_convolution(const Tensor& weights, const Dims& strides);

}  // namespace narrowcast::cpu
