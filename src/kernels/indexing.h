#pragma once

#include <optional>

#include "base/thread_pool.h"
#include "kernels/functions.h"
#include "narrowcast/tensor.h"

// One walk serves every kind of gather and scatter.
namespace narrowcast::kernels {

/// Which element of a tensor belongs to each place of `shape`: the place times `data_strides`, and
/// then each component of that place's index times its step.
struct Indexing {
  Shape shape;
  Dims data_strides;
  /// int64. A place's first component is the place times `index_strides` into it.
  Tensor indices;
  Dims index_strides;
  int64_t component_stride = 0;
  /// By component: the size and the stride of the axis that it runs along.
  Dims sizes;
  Dims steps;
};

/// The result is row-major. Fails for an index that is out of range.
Tensor gather(const Tensor& data, Indexing indexing, ThreadPool& pool);

/// Writes `updates` into `data` in their order, or combines them with what is there if it is fp32.
void scatter(const Tensor& data, Indexing indexing, const Tensor& updates,
             std::optional<Binary> combine, ThreadPool& pool);

}  // namespace narrowcast::kernels
