#pragma once

#include "base/thread_pool.h"
#include "kernels/epilogue.h"
#include "kernels/panels.h"
#include "tensor/window.h"

namespace narrowcast::kernels {

/// An image up to this size stays in a second-level cache.
inline constexpr int64_t kCachedImageBytes = 768 << 10;

/// Convolves each channel of `image` with a filter of its own. The image is [batch, ..., channels]
/// without gaps or padding: fp32, or uint8 codes around `zero_point`, whose products are summed in
/// fp32, exactly up to 514 taps. `weights` is fp32, with a step for each tap.
void depthwise_convolve(const Tensor& image, int32_t zero_point, const Window& window,
                        const Panels& weights, const Epilogue& epilogue, ThreadPool& pool);

}  // namespace narrowcast::kernels
