#pragma once

#include "analysis/product_inputs.h"
#include "narrowcast/findings.h"

namespace narrowcast::quantize {

/// Cross-layer equalisation, which is smoothing with no node added: where convolutions feed only
/// others, directly or through Relus, uneven channels are evened out in the weights of both. Fixed
/// ranges suffer more, so `for_fixed_ranges` evens out small differences and residual streams too.
std::vector<Repair> equalize_layers(ir::Module& module, const analysis::ProductInputs& inputs,
                                    bool for_fixed_ranges = false);

}  // namespace narrowcast::quantize
