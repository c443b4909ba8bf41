#pragma once

#include "analysis/product_inputs.h"
#include "formats/codec.h"

namespace narrowcast::quantize {

/// The map with the least squared error over a value's histogram: clipping rare extremes buys
/// finer steps for all the rest. `codec` is that of an integer encoding.
Quantization clipped_map(std::span<const double> histogram, const analysis::Statistics& range,
                         const Codec& codec);

}  // namespace narrowcast::quantize
