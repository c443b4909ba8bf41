#pragma once

#include "rewrite/rewriter.h"

// The parts of `lift` that read activations whose scales a file works out in each run. Each returns
// what stands for the node's result, or kAbsent if the node ends no such spelling.
namespace narrowcast::passes {

/// MatMul(Dequantize(Quantize(x * (1 / s))), w) * s, where s holds the scale of each row of x.
ValueId lift_scaled_rows(Rewriter& rw, const Node& mul);

/// DequantizeLinear(Quantize(x * (1 / s)), s) along the first axis of a matrix x, with the same s.
ValueId lift_matrix_rows(Rewriter& rw, const Node& dequantize);

/// A Reshape that gives such a matrix the shape that it was flattened from.
ValueId lift_flattened_rows(Rewriter& rw, const Node& reshape);

/// DequantizeLinear(Quantize(round(x * (1 / s)) + z), s, z) along the first axis, where s and z
/// hold the scale and the zero point of each image of x.
ValueId lift_scaled_images(Rewriter& rw, const Node& dequantize);

}  // namespace narrowcast::passes
