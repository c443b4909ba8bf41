#pragma once

#include <onnx/onnx_pb.h>

#include "ir/module.h"

namespace narrowcast::onnx_io {

/// A module as ONNX, but for the elements of its larger constants, which are not yet copied.
struct Export {
  struct Bulk {
    /// Its place among the main graph's initializers.
    int initializer;
    Tensor tensor;
  };

  onnx::ModelProto model;
  std::vector<Bulk> bulk;
};

Export export_module(ir::Module module);

/// The module for printing: internal operators are allowed, and metadata is left out. Each constant
/// is declared in the graph's value_info, and has no initializer if it exceeds `most_elements`.
onnx::ModelProto to_printable_proto(const ir::Module& module, int64_t most_elements);

}  // namespace narrowcast::onnx_io
