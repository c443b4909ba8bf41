#pragma once

#include "ops/builder.h"

// Scan and SequenceMap become Loops at import, so that nothing else has to know their bodies.
namespace narrowcast::onnx_io {

/// The body of a node that is being read.
struct UnreadBody {
  /// Adds its nodes to the builder's graph with these values as its inputs, and returns its
  /// outputs.
  FunctionRef<ir::ValueIds(const ir::ValueIds&)> read;
  /// One for each output.
  std::vector<std::optional<Shape>> declared_shapes;
};

/// Each returns the node's results. The node has no outputs yet, and is in the form of `opset`.
ir::ValueIds emit_scan(ops::Builder& builder, const ir::Node& scan, const UnreadBody& body,
                       int64_t opset);
ir::ValueIds emit_sequence_map(ops::Builder& builder, const ir::Node& map, const UnreadBody& body);

}  // namespace narrowcast::onnx_io
