#pragma once

#include "base/thread_pool.h"
#include "narrowcast/tensor.h"

namespace narrowcast::kernels {

struct GridSampling {
  /// Whether -1 and 1 are the centres of the outer pixels, and not their outer edges.
  bool aligns_corners = false;
  /// Whether what lies outside the image is its nearest pixel, and not zero.
  bool repeats_border = false;
};

/// Pixels are counted in fp32, and addressed in int32.
inline constexpr int64_t kMostSampledPixels = 1 << 24;

/// Bilinear samples of fp32 images, at the (x, y) pairs of `grid`. The images are not empty.
Tensor sample_bilinearly(const Tensor& x, const Tensor& grid, GridSampling sampling,
                         ThreadPool& pool);

}  // namespace narrowcast::kernels
