#pragma once

#include "analysis/product_inputs.h"

// SmoothQuant, which moves the outliers of an activation into the weights that it meets.
namespace narrowcast::quantize {

/// A product's weights as fp32 [groups, channels in a group, inputs in a group, taps].
Tensor as_filters(const ir::Module& module, const ir::Node& product);

/// For each input channel, what to divide it by and to multiply its weights by, so that a few large
/// channels do not use up the codes (SmoothQuant). How much moves into the weights is chosen by the
/// error that rounding both is expected to make, over all the `filters` that read the input.
std::vector<float> smoothing_factors(const analysis::ChannelRanges& channels,
                                     std::span<const Tensor> filters);

/// The same for an input that is rotated afterwards, and `centred` before. Its error then follows
/// the channels' energy and not their peaks, and is least where that equals the weights'.
std::vector<float> balancing_factors(const analysis::ChannelRanges& channels,
                                     std::span<const Tensor> filters, bool centred);

/// `filters`, with each input's weights multiplied by its factor.
Tensor scale_inputs(const Tensor& filters, std::span<const float> factors);

}  // namespace narrowcast::quantize
