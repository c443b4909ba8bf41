#pragma once

#include "base/thread_pool.h"
#include "kernels/patches.h"

// Pools over channels-last images. Each segment is one tap, of `channels` elements.
namespace narrowcast::kernels {

/// In the patches' own type.
void max_pool(const Patches& patches, int64_t channels, void* result, ThreadPool& pool);

/// In fp32. Row r is divided by divisors[r % divisors.size()].
void average_pool(const Patches& patches, int64_t channels, std::span<const float> divisors,
                  float* result, ThreadPool& pool);

}  // namespace narrowcast::kernels
