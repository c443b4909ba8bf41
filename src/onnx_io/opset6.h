#pragma once

#include "ops/builder.h"

namespace narrowcast::onnx_io {

/// Gives a node of opset 6 the form of opset 7, which brought NumPy's broadcasting.
void raise_from_opset_6(ops::Builder& builder, ir::Node& node);

}  // namespace narrowcast::onnx_io
