#pragma once

#include <array>

#include "base/thread_pool.h"
#include "narrowcast/tensor.h"

// The largest or smallest elements of fp32 along an axis, which is not empty and under 2^31 long.
namespace narrowcast::kernels {

/// The int64 place of the first or the `last` extreme, with `axis` kept. NaN is passed over, unless
/// it comes first.
Tensor find_extreme(const Tensor& x, int64_t axis, bool largest, bool last, ThreadPool& pool);

/// The `count` best values in order, and their int64 places. NaN is the largest value, and of
/// equal ones the earlier comes first.
std::array<Tensor, 2> top_k(const Tensor& x, int64_t axis, int64_t count, bool largest,
                            ThreadPool& pool);

}  // namespace narrowcast::kernels
