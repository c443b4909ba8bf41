#pragma once

#include <vector>

#include "narrowcast/tensor.h"

// Keeps 7-bit weights to formats/short_sums.h, which few channels need a larger scale for.
// Weights are [channels, inputs * taps], and a run of eight must divide the inputs.
namespace narrowcast::quantize {

/// For each channel of fp32 `weights`, the least scale at which its sums are short.
std::vector<float> scales_for_short_sums(const Tensor& weights, int64_t taps);

/// Shrinks the few int8 `codes` whose sums rounding has made too heavy.
void shorten_sums(const Tensor& codes, int64_t taps);

}  // namespace narrowcast::quantize
