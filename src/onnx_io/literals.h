#pragma once

#include <unordered_map>

#include "ir/attributes.h"
#include "onnx_io/tensors.h"

namespace onnx {
class AttributeProto;
class SparseTensorProto;
}  // namespace onnx

namespace narrowcast::onnx_io {

/// Reads constants and attributes. A function's tensors are read once and shared by all its calls.
class Literals {
 public:
  explicit Literals(TensorReader& reader) : reader_(reader) {}

  Tensor read(onnx::TensorProto& proto);
  /// As a dense tensor.
  Tensor read(onnx::SparseTensorProto& proto);
  /// Any kind but a graph. A type becomes the number of its DType.
  ir::Attribute read(onnx::AttributeProto& proto);

 private:
  TensorReader& reader_;
  std::unordered_map<const void*, Tensor> tensors_;
};

/// The value of a Constant node, whichever attribute holds it.
Tensor constant_value(const ir::Attributes& attributes);

}  // namespace narrowcast::onnx_io
