#pragma once

#include "rewrite/rewriter.h"

// The parts of `lift` that read activations whose scales a file works out in each run. Each returns
// what stands for the node's result, or kAbsent if the node ends no such spelling.
namespace narrowcast::passes {

/// MatMul(Dequantize(Quantize(x / s)), w) * s, where s holds the scale of each row of x.
ValueId lift_scaled_rows(Rewriter& rw, const Node& mul);

/// DequantizeLinear(Quantize(round(x * (1 / s)) + z), s, z) along the first axis, where s and z
/// hold the scale and the zero point of each image of x.
ValueId lift_scaled_images(Rewriter& rw, const Node& dequantize);

}  // namespace narrowcast::passes
