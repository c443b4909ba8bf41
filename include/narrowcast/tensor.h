#pragma once

#include <cstddef>
#include <cstring>
#include <memory>
#include <span>
#include <vector>

#include "narrowcast/dtype.h"
#include "narrowcast/shape.h"

namespace narrowcast {

/// A strided view of shared storage. Copying one copies no elements. By convention only the
/// creator of a tensor writes to it, and only before handing it on.
class Tensor {
 public:
  /// No tensor, as for an omitted operand or an optional that is absent.
  Tensor() = default;

  /// Row-major, with unspecified elements.
  static Tensor empty(DType dtype, const Shape& shape);
  static Tensor zeros(DType dtype, const Shape& shape);
  /// A copy of row-major elements.
  static Tensor copy_of(DType dtype, const Shape& shape, const void* data, size_t bytes);
  template <class T>
  static Tensor of(const Shape& shape, const std::vector<T>& values) {
    return copy_of(kDTypeOf<T>, shape, values.data(), values.size() * sizeof(T));
  }
  template <class T>
  static Tensor scalar(T value) {
    return copy_of(kDTypeOf<T>, {}, &value, sizeof value);
  }
  /// Row-major elements that `owner`, or else the caller, keeps alive. They are never written.
  static Tensor borrow(DType dtype, const Shape& shape, const void* data,
                       std::shared_ptr<void> owner = nullptr);
  /// A list of tensors of type `element`. Its shape is the list's length, and it has no elements
  /// of its own: read it with items().
  static Tensor sequence(DType element, std::vector<Tensor> items);

  /// Makes it no tensor.
  void reset() {
    owner_.reset();
    data_ = nullptr;
    size_ = 0;
    dtype_ = DType::kNone;
    shape_.clear();
    strides_.clear();
  }

  explicit operator bool() const { return dtype_ != DType::kNone; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  /// In elements. Zero along a broadcast axis, negative along a reversed one.
  const Dims& strides() const { return strides_; }
  int64_t rank() const { return shape_.size(); }
  int64_t size() const { return size_; }
  int64_t bytes() const { return size_ * size_of(dtype_); }
  bool is_contiguous() const;

  /// The element whose indices are all zero.
  template <class T = std::byte>
  const T* data() const {
    return static_cast<const T*>(data_);
  }
  template <class T = std::byte>
  T* mutable_data() const {
    return static_cast<T*>(data_);
  }

  /// The tensors in a sequence.
  std::span<const Tensor> items() const;

  /// Tensors for which this is the same, and not null, share their storage.
  const void* storage() const { return owner_.get(); }

  /// Another view of the same storage, starting `offset` elements after this one.
  Tensor view(const Shape& shape, const Dims& strides, int64_t offset = 0) const;

  /// The elements in row-major order, converted to `dtype`. Shares storage where it can.
  /// Of a sequence, this and clone() apply to each item.
  Tensor contiguous(DType dtype) const;
  Tensor contiguous() const { return contiguous(dtype_); }
  /// A row-major copy.
  Tensor clone() const;

  template <class T>
  std::vector<T> to_vector() const {
    const Tensor dense = contiguous(kDTypeOf<T>);
    return {dense.data<T>(), dense.data<T>() + size_};
  }

  /// The same type, shape and bits.
  bool operator==(const Tensor& other) const;

 private:
  Tensor(DType dtype, const Shape& shape);

  std::shared_ptr<void> owner_;
  void* data_ = nullptr;
  int64_t size_ = 0;
  DType dtype_ = DType::kNone;
  Shape shape_;
  Dims strides_;
};

/// NumPy and PyTorch take any byte but zero for true, and kernels only 1. Booleans that have other
/// bytes are copied.
Tensor with_valid_bools(Tensor foreign);

}  // namespace narrowcast
