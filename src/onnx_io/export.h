#pragma once

#include "ir/module.h"

namespace onnx {
class ModelProto;
}

namespace narrowcast::onnx_io {

/// The module for printing: internal operators are allowed, and metadata is left out. Each constant
/// is declared in the graph's value_info, and has no initializer if it exceeds `most_elements`.
onnx::ModelProto to_printable_proto(const ir::Module& module, int64_t most_elements);

}  // namespace narrowcast::onnx_io
