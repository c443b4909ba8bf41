#pragma once

#include "search/target.h"

// Nodes that are narrowed because their neighbours are.
namespace narrowcast::targets {

/// A node that only moves data stays in `half` where its data comes in that type.
void follow_half_floats(const search::CalibratedModule& model, DType half,
                        quantize::Assignments& assignments);

/// A residual addition after a static convolution is quantised with it. ONNX Runtime would
/// otherwise run that convolution in fp32, and the stream would take four times the memory.
void follow_static_convolutions(const search::CalibratedModule& model,
                                quantize::Assignments& assignments);

}  // namespace narrowcast::targets
