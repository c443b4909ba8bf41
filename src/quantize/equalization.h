#pragma once

#include "analysis/product_inputs.h"
#include "narrowcast/findings.h"

namespace narrowcast::quantize {

/// Cross-layer equalisation, which is smoothing with no node added: where one convolution feeds
/// only another, directly or through a Relu, uneven channels are evened out in the weights of both.
std::vector<Repair> equalize_layers(ir::Module& module, const analysis::ProductInputs& inputs);

}  // namespace narrowcast::quantize
