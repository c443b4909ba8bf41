#pragma once

#include "base/thread_pool.h"
#include "narrowcast/tensor.h"

namespace narrowcast {

/// Copies elements of `element_size` bytes between two strided layouts of one shape.
void copy_strided(const Shape& shape, int64_t element_size, const void* source,
                  const Dims& source_strides, void* target, const Dims& target_strides);

/// Copies between tensors of one type and shape.
void copy(const Tensor& source, const Tensor& target);
void copy(const Tensor& source, const Tensor& target, ThreadPool& pool);

/// One tensor or more of one type, along a new first axis. Fails if their shapes differ.
Tensor stacked(std::span<const Tensor> slices);

/// Sets each element of `target` to `value`, a tensor of one element.
void fill(const Tensor& target, const Tensor& value);

/// Copies `source` into `target`, `before[axis]` places along each axis, and fills the rest of
/// `target` with `value`.
void copy_padded(const Tensor& source, const Dims& before, const Tensor& value,
                 const Tensor& target, ThreadPool& pool);

}  // namespace narrowcast
