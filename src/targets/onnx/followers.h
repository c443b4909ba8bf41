#pragma once

#include "search/target.h"
#include "targets/onnx/dialect.h"

// Nodes that are narrowed because their neighbours are.
namespace narrowcast::targets {

/// A node that only moves data stays in `half` where its data comes in that type.
void follow_half_floats(const search::CalibratedModule& model, DType half,
                        quantize::Assignments& assignments);

/// Rounds what an engine needs rounded around products that have fixed ranges. It would otherwise
/// run them in floats, or keep the values between them in four times the memory.
void follow_static_products(const search::CalibratedModule& model, Requantizing requantizing,
                            quantize::Assignments& assignments);

}  // namespace narrowcast::targets
