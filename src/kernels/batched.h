#pragma once

#include "base/thread_pool.h"
#include "narrowcast/tensor.h"

// fp32 products whose right operand changes from run to run, and is packed on the way.
// All operands have rank 2 or more, and their leading axes broadcast.
namespace narrowcast::kernels {

Tensor batched_matmul(const Tensor& a, const Tensor& b, ThreadPool& pool);

/// softmax(queries * keys * scale + mask) * values, a few rows at a time, so that the scores never
/// leave the cache. `keys` is already transposed, and `mask` may be null. The result is laid out
/// like the queries, which makes merging the heads afterwards free.
Tensor attention(const Tensor& queries, const Tensor& keys, const Tensor& values, float scale,
                 const Tensor* mask, ThreadPool& pool);

}  // namespace narrowcast::kernels
