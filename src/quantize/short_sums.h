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

/// Other engines add only two neighbours in 16 bits, which leaves their weights about half a bit
/// more than seven. These do the same for such pairs. With an odd number of inputs an engine may
/// pair any two weights, and the scale is then that of seven bits.
std::vector<float> scales_for_light_pairs(const Tensor& weights, int64_t taps);
void lighten_pairs(const Tensor& codes, int64_t taps);

}  // namespace narrowcast::quantize
