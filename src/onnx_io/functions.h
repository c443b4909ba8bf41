#pragma once

#include <onnx/onnx_pb.h>

#include <map>
#include <string>
#include <tuple>
#include <vector>

namespace narrowcast::onnx_io {

/// The functions that a model defines for itself. Import puts a copy of one in place of each call.
class Functions {
 public:
  struct Function {
    onnx::FunctionProto* signature;
    /// Its nodes and the names of its inputs and outputs, as those of a subgraph are held.
    onnx::GraphProto body;
  };

  /// Takes the functions' nodes out of `model`, which must outlive this.
  explicit Functions(onnx::ModelProto& model);

  /// The function that `node` calls. Null for an operator that narrowcast has itself.
  Function* called_by(const onnx::NodeProto& node);

  /// Fails if `graph` or the functions that it calls use operators that are not supported, naming
  /// them all, or if the calls are recursive, nest too deep, or would make too many nodes.
  void check_usable(const onnx::GraphProto& graph);

 private:
  /// By domain, name and overload.
  std::map<std::tuple<std::string, std::string, std::string>, Function> functions_;
};

}  // namespace narrowcast::onnx_io
