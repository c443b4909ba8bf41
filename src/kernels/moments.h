#pragma once

#include <array>

#include "base/thread_pool.h"
#include "narrowcast/tensor.h"

namespace narrowcast::kernels {

/// The mean and the variance of fp32 `x` over its last `axes`, which are kept with a size of one.
/// It reads memory once, whether the channels of an image lie first or last.
std::array<Tensor, 2> moments(const Tensor& x, int64_t axes, ThreadPool& pool);

}  // namespace narrowcast::kernels
