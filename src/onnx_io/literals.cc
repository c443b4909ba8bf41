#include "onnx_io/literals.h"

#include <onnx/onnx_pb.h>

#include "base/errors.h"
#include "onnx_io/ports.h"

namespace narrowcast::onnx_io {
namespace {

// Each value has an entry in `indices`: its number in row-major order, or a row of coordinates.
Tensor densified(const Shape& shape, const Tensor& values, const Tensor& indices) {
  const int64_t count = values.size();
  const bool by_number = indices.shape() == Shape{count};
  if (values.rank() != 1 || is_float(indices.dtype()) ||
      (!by_number && indices.shape() != Shape{count, shape.size()})) {
    fail("sparse values {} do not fit indices {} {} for shape {}", to_string(values.shape()),
         name_of(indices.dtype()), to_string(indices.shape()), to_string(shape));
  }
  const Tensor dense = Tensor::zeros(values.dtype(), shape);
  const Shape bounds = by_number ? Shape{dense.size()} : shape;
  const int64_t width = size_of(values.dtype());
  const std::vector<int64_t> coordinates = indices.to_vector<int64_t>();
  auto next = coordinates.begin();
  for (int64_t i = 0; i < count; ++i) {
    int64_t number = 0;
    for (const int64_t bound : bounds) {
      const int64_t index = *next++;
      if (index < 0 || index >= bound) fail("sparse index {} is out of range for {}", index, bound);
      number = (number * bound) + index;
    }
    std::memcpy(dense.mutable_data() + (number * width), values.data() + (i * width), width);
  }
  return dense;
}

}  // namespace

Tensor Literals::read(onnx::TensorProto& proto) {
  Tensor& tensor = tensors_[&proto];
  if (!tensor) tensor = reader_.read(proto);
  return tensor;
}

Tensor Literals::read(onnx::SparseTensorProto& proto) {
  Tensor& tensor = tensors_[&proto];
  if (!tensor) {
    tensor =
        densified({proto.dims().begin(), proto.dims().end()}, reader_.read(*proto.mutable_values()),
                  reader_.read(*proto.mutable_indices()));
  }
  return tensor;
}

ir::Attribute Literals::read(onnx::AttributeProto& proto) {
  using Kind = onnx::AttributeProto;
  switch (proto.type()) {
    case Kind::INT:
      return proto.i();
    case Kind::FLOAT:
      return proto.f();
    case Kind::STRING:
      return proto.s();
    case Kind::INTS:
      return ir::Ints(proto.ints().begin(), proto.ints().end());
    case Kind::FLOATS:
      return std::vector<float>(proto.floats().begin(), proto.floats().end());
    case Kind::STRINGS:
      return std::vector<std::string>(proto.strings().begin(), proto.strings().end());
    case Kind::TENSOR:
      return read(*proto.mutable_t());
    case Kind::SPARSE_TENSOR:
      return read(*proto.mutable_sparse_tensor());
    case Kind::TYPE_PROTO:
      return ir::number_of(read_port("", proto.tp()).dtype);
    default:
      fail("attribute {} is of a kind that is not supported", in_quotes(proto.name()));
  }
}

Tensor constant_value(const ir::Attributes& attributes) {
  if (const auto* value = attributes.find<Tensor>("value")) return *value;
  if (const auto* value = attributes.find<Tensor>("sparse_value")) return *value;
  if (const auto* value = attributes.find<float>("value_float")) return Tensor::scalar(*value);
  if (const auto* value = attributes.find<int64_t>("value_int")) return Tensor::scalar(*value);
  if (const auto* values = attributes.find<std::vector<float>>("value_floats")) {
    return Tensor::of({std::ssize(*values)}, *values);
  }
  if (const auto* values = attributes.find<ir::Ints>("value_ints")) {
    return Tensor::of({std::ssize(*values)}, *values);
  }
  fail("expected a numeric value; strings are not supported");
}

}  // namespace narrowcast::onnx_io
