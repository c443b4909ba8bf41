#pragma once

#include "ops/expansion.h"

// TensorFlow's min/max 8-bit operators, spelled out in ONNX's, one node for each step that rounds.
// Each code passes through int32, which makes the steps before it index arithmetic: they keep their
// declared types in every mode. A range that breaks an operator's rules fails at once if it is
// constant, and otherwise when the model runs.
namespace narrowcast::ops::min_max {

/// Two fp32 scalars.
struct Range {
  Term min;
  Term max;
};

struct Quantized {
  Term codes;
  Range range;
};

Quantized quantize(Term x, Range range, bool min_first, DType dtype);
Quantized matmul(const Quantized& a, const Quantized& b);
Range requantization_range(const Quantized& x);
Quantized requantize(const Quantized& x, Range range);
Term dequantize(const Quantized& x, bool min_first);
Quantized relu(const Quantized& x);

}  // namespace narrowcast::ops::min_max
