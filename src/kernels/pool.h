#pragma once

#include <span>

#include "base/thread_pool.h"
#include "narrowcast/tensor.h"
#include "tensor/window.h"

namespace narrowcast::kernels {

/// Averages fp32, with a divisor for each pixel of one image's result, or with no divisors takes
/// the maximum of fp32 or uint8. `image` and the result are [batch, ..., channels], without gaps.
void pool_image(const Tensor& image, const Window& window, std::span<const float> divisors,
                std::byte* result, ThreadPool& pool);

}  // namespace narrowcast::kernels
