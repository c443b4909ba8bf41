#include "language/row_buffers.h"

#include "tensor/views.h"

namespace narrowcast::language {

RowBuffers::RowBuffers(const ir::Module& module) : module_(module), uses_(ir::count_uses(module)) {}

Tensor RowBuffers::borrow(DType dtype, const Shape& shape) {
  const Shape bytes{kMostRows, shape.elements() * size_of(dtype)};
  const auto is_free = [&](const Buffer& buffer) {
    return buffer.readers == 0 && !buffer.is_borrowed && buffer.bytes.shape() == bytes;
  };
  last_taken_ = std::ranges::find_if(buffers_, is_free) - buffers_.begin();
  if (last_taken_ == buffers_.size()) buffers_.push_back({Tensor::empty(DType::kU8, bytes)});
  Buffer& buffer = buffers_[last_taken_];
  buffer.is_borrowed = true;
  return Tensor::borrow(dtype, Shape{kMostRows} + shape, buffer.bytes.data(),
                        std::make_shared<Tensor>(buffer.bytes));
}

Tensor RowBuffers::allocate(ir::ValueId value) {
  Tensor rows = borrow(module_.dtype(value), module_.shape(value).value_or(Shape{}));
  buffers_[last_taken_].readers = uses_[value];
  places_[value] = {rows, last_taken_};
  return rows;
}

void RowBuffers::alias(ir::ValueId value, ir::ValueId source, const Tensor& first_row) {
  const auto& [rows, buffer] = places_.at(source);
  buffers_[buffer].readers += uses_[value];
  places_[value] = {first_row.view(Shape{kMostRows} + first_row.shape(),
                                   Dims{rows.strides()[0]} + first_row.strides()),
                    buffer};
}

void RowBuffers::release(const ir::Node& node) {
  for (const ir::ValueId input : node.inputs) {
    if (const auto place = places_.find(input); place != places_.end())
      --buffers_[place->second.second].readers;
  }
  for (Buffer& buffer : buffers_) buffer.is_borrowed = false;
}

Tensor RowBuffers::operator[](ir::ValueId value) const {
  if (value == ir::kAbsent) return {};
  const Tensor* constant = module_.constant(value);
  return constant ? broadcast_to(*constant, Shape{kMostRows} + constant->shape())
                  : places_.at(value).first;
}

}  // namespace narrowcast::language
