#pragma once

#include <unordered_map>

#include "ir/attributes.h"
#include "onnx_io/tensors.h"

namespace onnx {
class AttributeProto;
class SparseTensorProto;
}  // namespace onnx

namespace narrowcast::onnx_io {

/// Reads the values that a file spells out. A function's tensors are asked for at each call, but
/// read and held once.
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
