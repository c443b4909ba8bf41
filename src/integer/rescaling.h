#pragma once

#include "integer/plan.h"

namespace narrowcast::integer {

/// Approximates `factors`. The shift is 32 wherever that will do, as a Cortex-M then takes one
/// instruction. `after_wide_product` keeps to the 15 bits that TOSA allows for sums of 16-bit
/// codes.
Rescaling rescaling_for(std::span<const double> factors, bool after_wide_product = false);

/// Rounds a convolution's weights and bias. With `seen`, their errors make up for each other.
Numbers convolution_numbers(const Convolution& layer, const Codes& input, const Codes& output,
                            const LayerInput* seen, ThreadPool& pool);

}  // namespace narrowcast::integer
