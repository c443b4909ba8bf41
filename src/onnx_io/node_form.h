#pragma once

#include "ir/module.h"

namespace narrowcast::onnx_io {

/// Fails unless a node that a program wrote fits its operator's schema in the newest opset. Where
/// that asks for floats, integer attributes become floats, and results that it demands are added.
void fit_newest_form(const ir::Module& module, ir::Node& node);

}  // namespace narrowcast::onnx_io
