#include "onnx_io/ports.h"

#include <onnx/onnx_pb.h>

#include "base/errors.h"
#include "ir/attributes.h"

namespace narrowcast::onnx_io {

Port read_port(const std::string& name, const onnx::TypeProto& type) {
  Port port{.name = name};
  const onnx::TypeProto& held = type.has_optional_type() ? type.optional_type().elem_type() : type;
  const onnx::TypeProto& item = held.has_sequence_type() ? held.sequence_type().elem_type() : held;
  if (item.value_case() == onnx::TypeProto::VALUE_NOT_SET) return port;
  if (!item.has_tensor_type()) {
    fail("expected a dense tensor, a sequence of them, or an optional of either");
  }
  const auto& tensor = item.tensor_type();
  if (tensor.elem_type() != 0) {
    port.dtype = ir::dtype_numbered(tensor.elem_type());
    if (held.has_sequence_type()) port.dtype = sequence_of(port.dtype);
    if (type.has_optional_type()) port.dtype = optional_of(port.dtype);
  }
  if (!tensor.has_shape()) return port;
  Shape shape;
  for (const auto& dim : tensor.shape().dim()) {
    shape.push_back(dim.has_dim_value() && dim.dim_value() >= 0 ? dim.dim_value() : kDynamic);
    port.dimension_names.push_back(dim.dim_param());
  }
  port.shape = shape;
  return port;
}

}  // namespace narrowcast::onnx_io
