#pragma once

#include "base/thread_pool.h"
#include "kernels/panels.h"

// What this machine can do with all of a pool's threads, measured in a few milliseconds each.
namespace narrowcast::kernels {

/// Of the product's fastest innermost loop for fp32 or for uint8, on operands in the first-level
/// cache.
double multiply_adds_per_second(DType rows, ThreadPool& pool);

/// Of reading `bytes` again and again, from whichever cache or memory holds so many.
double bytes_per_second(int64_t bytes, ThreadPool& pool);

}  // namespace narrowcast::kernels
