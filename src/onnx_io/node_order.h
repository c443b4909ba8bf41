#pragma once

#include <string>
#include <vector>

namespace onnx {
class GraphProto;
class NodeProto;
}  // namespace onnx

namespace narrowcast::onnx_io {

/// A node's name, or else its first output's.
const std::string& label_of(const onnx::NodeProto& node);

/// How messages name a node. One in a function has a `prefix` that tells which call it belongs to.
std::string describe(const onnx::NodeProto& node, const std::string& prefix = "");

/// The indices of the graph's nodes in an order in which they can run; the file's own, if it is
/// one. The standard demands that order, but widely used converters do not keep it.
std::vector<int> running_order(const onnx::GraphProto& graph);

}  // namespace narrowcast::onnx_io
