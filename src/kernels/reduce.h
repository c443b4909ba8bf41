#pragma once

#include "base/thread_pool.h"
#include "narrowcast/tensor.h"

namespace narrowcast::kernels {

enum class Reduction : uint8_t { kSum, kMean, kMax, kMin };

/// Reduces an fp32 tensor of any layout over `axes`, which stay with size one.
Tensor reduce(const Tensor& x, const Dims& axes, Reduction reduction, ThreadPool& pool);

}  // namespace narrowcast::kernels
