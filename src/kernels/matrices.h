#pragma once

#include "base/arithmetic.h"
#include "base/thread_pool.h"
#include "kernels/panels.h"
#include "kernels/patches.h"
#include "tensor/views.h"

// What the kernels for batches of matrices share.
namespace narrowcast::kernels {

inline Shape batch_of(const Shape& shape) { return shape.slice(0, shape.size() - 2); }
inline int64_t rows_of(const Tensor& x) { return x.shape()[x.rank() - 2]; }

/// `x` with the elements of each row side by side.
inline Tensor with_dense_rows(const Tensor& x) {
  return x.rank() > 0 && x.strides().back() != 1 && x.shape().back() > 1 ? x.contiguous() : x;
}

/// The matrices of a tensor that is broadcast to a batch.
class Matrices {
 public:
  Matrices() = default;
  Matrices(const Tensor& x, const Shape& batch, int64_t rows, int64_t columns)
      : all_(broadcast_to(x, batch + Shape{rows, columns})), batch_(batch) {}

  template <class T = float>
  T* row(int64_t matrix, int64_t index) const {
    return all_.mutable_data<T>() + offset_at(matrix, batch_, all_.strides()) +
           (index * row_stride());
  }
  int64_t row_stride() const { return all_.strides()[batch_.size()]; }
  int64_t column_stride() const { return all_.strides().back(); }
  /// True if the matrices are broadcast along the batch's last axis.
  bool repeats() const { return !batch_.empty() && all_.strides()[batch_.size() - 1] == 0; }

  Patches rows(int64_t matrix, int64_t first, int64_t count) const {
    return {.data = row(matrix, first), .rows = count, .row_stride = row_stride()};
  }

  Panels layout() const {
    return {.columns = all_.shape().back(), .segment_length = rows_of(all_)};
  }

  Panels pack(int64_t matrix, std::byte* storage) const {
    Panels panels = layout();
    pack_group(panels, row(matrix, 0), all_.strides().from(batch_.size()), storage);
    panels.data = storage;
    return panels;
  }

 private:
  Tensor all_;
  Shape batch_;
};

/// Cache-line aligned storage for each thread of a pool.
class Scratch {
 public:
  Scratch(int64_t bytes, const ThreadPool& pool)
      : storage_(Tensor::empty(DType::kU8, {pool.size(), round_up(bytes, 64)})) {}
  std::byte* of(int thread) const {
    return storage_.mutable_data() + (thread * storage_.strides()[0]);
  }

 private:
  Tensor storage_;
};

}  // namespace narrowcast::kernels
