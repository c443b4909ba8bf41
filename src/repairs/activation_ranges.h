#pragma once

#include "analysis/product_inputs.h"
#include "formats/quantization.h"
#include "narrowcast/findings.h"

// Repairs that make an activation fit 8 bits better.
namespace narrowcast::repairs {

/// The uint8 map with the least squared error over an input's histogram: clipping rare extremes
/// buys finer steps for all the rest.
Quantization clipped_map(const analysis::ProductInput& input, const analysis::Statistics& range);

/// A product's weights as fp32 [groups, channels in a group, inputs in a group, taps].
Tensor as_filters(const ir::Module& module, const ir::Node& product);

/// For each input channel, what to divide it by and to multiply its weights by, so that a few large
/// channels do not use up the codes (SmoothQuant). How much moves into the weights is chosen by the
/// error that rounding both is expected to make, over all the `filters` that read the input.
std::vector<float> smoothing_factors(const analysis::ChannelRanges& channels,
                                     std::span<const Tensor> filters);

/// `filters`, with each input's weights multiplied by its factor.
Tensor scale_inputs(const Tensor& filters, std::span<const float> factors);

/// The same repair with no node added: where one convolution feeds only another, directly or
/// through a Relu, uneven channels are evened out in the weights of both (cross-layer
/// equalisation).
std::vector<Repair> equalize_layers(ir::Module& module, const analysis::ProductInputs& inputs);

}  // namespace narrowcast::repairs
