#pragma once

#include <string>
#include <vector>

namespace onnx {
class GraphProto;
class NodeProto;
}  // namespace onnx

namespace narrowcast::onnx_io {

/// How messages name a node: by its name, or else by its first output.
std::string describe(const onnx::NodeProto& node);

/// The indices of the graph's nodes in an order in which they can run; the file's own, if it is
/// one. The standard demands that order, but widely used converters do not keep it.
std::vector<int> running_order(const onnx::GraphProto& graph);

}  // namespace narrowcast::onnx_io
