#pragma once

#include "narrowcast/tensor.h"

namespace narrowcast {

/// Reads runs of a tensor's elements, numbered in row-major order, whatever its strides and type.
/// Kernels that work a block at a time through one of these need no loop nest of their own.
/// It does not keep the tensor's storage alive.
class Reader {
 public:
  Reader() = default;
  explicit Reader(const Tensor& tensor);

  /// True if the tensor is one element, broadcast.
  bool is_uniform() const { return shape_.size() == 1 && strides_[0] == 0; }
  /// If the tensor is one row, broadcast, the length of that row. Otherwise zero.
  int64_t period() const { return shape_.size() == 2 && strides_[0] == 0 ? shape_[1] : 0; }

  void read_into(int64_t first, int64_t count, DType dtype, void* target) const;

  /// `count` elements from `first`: in place where they lie side by side as `dtype`, and otherwise
  /// in `scratch`.
  const void* read(int64_t first, int64_t count, DType dtype, void* scratch) const {
    if (const void* in_place = dtype == dtype_ ? find_run(first, count) : nullptr) return in_place;
    read_into(first, count, dtype, scratch);
    return scratch;
  }
  template <class T>
  const T* read(int64_t first, int64_t count, T* scratch) const {
    return static_cast<const T*>(read(first, count, kDTypeOf<T>, scratch));
  }

 private:
  const void* find_run(int64_t first, int64_t count) const;

  const std::byte* data_ = nullptr;
  DType dtype_ = DType::kNone;
  int64_t element_size_ = 0;
  Shape shape_;  // Neighbouring axes are merged where the strides allow.
  Dims strides_;
};

/// Converts `count` elements, `stride` apart, to elements side by side.
void convert_elements(DType from, const void* source, int64_t stride, DType to, void* target,
                      int64_t count);

/// The only element of `tensor`, converted to T.
template <class T>
T scalar_of(const Tensor& tensor);

/// The elements of a tensor that holds sizes or axes.
Dims dims_of(const Tensor& tensor);

}  // namespace narrowcast
