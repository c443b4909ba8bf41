#pragma once

#include "passes/quantized_weights.h"

// The part of `lift` that reads constants.
namespace narrowcast::passes {

/// `codes`, `scales` and `zero_points` with the encoding that they have.
QuantizedWeights classified(Tensor codes, Tensor scales, Tensor zero_points, int64_t block = 0,
                            int64_t axis = 0);

/// If `node` is a step in widening constant codes, adds the Dequantize that gives its result, and
/// returns that. kAbsent otherwise.
ValueId lift_weights(Rewriter& rw, const Node& node);

/// The elements of a constant or of its transpose, which is how files hold tied weights. Absent
/// for any other value.
Tensor stored_constant(const Rewriter& rw, ValueId value);

}  // namespace narrowcast::passes
