#include "narrowcast/tensor.h"

#include <utility>

#include "base/errors.h"
#include "narrowcast/interruption.h"
#include "tensor/arena.h"
#include "tensor/copy.h"
#include "tensor/reader.h"
#include "tensor/views.h"

namespace narrowcast {

Tensor::Tensor(DType dtype, const Shape& shape)
    : size_(shape.elements()), dtype_(dtype), shape_(shape), strides_(row_major_strides(shape)) {
  for (const int64_t size : shape) {
    if (size < 0) fail("a tensor cannot have a dimension of {}", size);
  }
}

Tensor Tensor::empty(DType dtype, const Shape& shape) {
  Tensor tensor(dtype, shape);
  tensor.owner_ = Arena::allocate(tensor.bytes());
  tensor.data_ = tensor.owner_.get();
  return tensor;
}

Tensor Tensor::zeros(DType dtype, const Shape& shape) {
  Tensor tensor = empty(dtype, shape);
  std::memset(tensor.data_, 0, tensor.bytes());
  return tensor;
}

Tensor Tensor::copy_of(DType dtype, const Shape& shape, const void* data, size_t bytes) {
  const int64_t needed = Tensor(dtype, shape).bytes();
  if (std::cmp_not_equal(needed, bytes)) {
    fail("{} {} takes {} bytes, but {} are given", name_of(dtype), to_string(shape), needed, bytes);
  }
  Tensor tensor = empty(dtype, shape);
  if (bytes > 0) std::memcpy(tensor.data_, data, bytes);
  return tensor;
}

Tensor Tensor::borrow(DType dtype, const Shape& shape, const void* data,
                      std::shared_ptr<void> owner) {
  Tensor tensor(dtype, shape);
  if (reinterpret_cast<uintptr_t>(data) % size_of(dtype) != 0) {
    return copy_of(dtype, shape, data, tensor.bytes());
  }
  tensor.owner_ = std::move(owner);
  tensor.data_ = const_cast<void*>(data);
  return tensor;
}

bool Tensor::is_contiguous() const {
  int64_t expected = 1;
  for (int64_t axis = rank() - 1; axis >= 0 && size_ > 0; --axis) {
    if (shape_[axis] != 1 && strides_[axis] != expected) return false;
    expected *= shape_[axis];
  }
  return true;
}

Tensor Tensor::view(const Shape& shape, const Dims& strides, int64_t offset) const {
  Tensor result = *this;
  result.shape_ = shape;
  result.strides_ = strides;
  result.size_ = shape.elements();
  if (offset != 0 && result.size_ > 0) result.data_ = mutable_data() + (offset * size_of(dtype_));
  return result;
}

Tensor Tensor::contiguous(DType dtype) const {
  if (is_sequence(dtype_)) {
    if (!is_sequence(dtype)) fail("expected a tensor, but got a {}", name_of(dtype_));
    std::vector<Tensor> converted;
    for (const Tensor& item : items()) converted.push_back(item.contiguous(element_of(dtype)));
    return sequence(element_of(dtype), std::move(converted));
  }
  if (dtype == dtype_) return is_contiguous() ? *this : clone();
  Tensor result = empty(dtype, shape_);
  constexpr int64_t kMostAtOnce = 1 << 20;
  const Reader reader(*this);
  for (int64_t first = 0; first < size_; first += kMostAtOnce) {
    if (first > 0) Interruption::check();
    reader.read_into(first, std::min(kMostAtOnce, size_ - first), dtype,
                     result.mutable_data() + (first * size_of(dtype)));
  }
  return result;
}

Tensor Tensor::clone() const {
  if (!*this) return {};
  if (is_sequence(dtype_)) {
    std::vector<Tensor> copies;
    for (const Tensor& item : items()) copies.push_back(item.clone());
    return sequence(element_of(dtype_), std::move(copies));
  }
  Tensor result = empty(dtype_, shape_);
  copy(*this, result);
  return result;
}

bool Tensor::operator==(const Tensor& other) const {
  if (dtype_ != other.dtype_ || shape_ != other.shape_) return false;
  if (is_sequence(dtype_)) return std::ranges::equal(items(), other.items());
  if (data_ == other.data_ && strides_ == other.strides_) return true;
  return size_ == 0 || std::memcmp(contiguous().data_, other.contiguous().data_, bytes()) == 0;
}

}  // namespace narrowcast
