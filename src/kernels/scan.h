#pragma once

#include "base/thread_pool.h"
#include "narrowcast/tensor.h"

namespace narrowcast::kernels {

/// So many scans that lie side by side are run together.
inline constexpr int64_t kWidestScan = 1024;

/// The running sums of fp32 or int64 along `axis`, laid out like `x`. Floats are summed in FP64.
/// An `exclusive` sum leaves out its own element, and a `reverse` one starts from the end.
Tensor cumulative_sum(const Tensor& x, int64_t axis, bool exclusive, bool reverse,
                      ThreadPool& pool);

}  // namespace narrowcast::kernels
