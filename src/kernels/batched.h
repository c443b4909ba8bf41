#pragma once

#include "base/thread_pool.h"
#include "narrowcast/tensor.h"

namespace narrowcast::kernels {

/// An fp32 product whose right operand changes from run to run, and is packed on the way.
/// Both have rank 2 or more, and their leading axes broadcast.
Tensor batched_matmul(const Tensor& a, const Tensor& b, ThreadPool& pool);

}  // namespace narrowcast::kernels
