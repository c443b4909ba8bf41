#pragma once

#include <vector>

#include "base/thread_pool.h"
#include "kernels/patches.h"
#include "narrowcast/tensor.h"
#include "tensor/window.h"

namespace narrowcast::cpu {

/// The memory order of a channels-last tensor.
Dims channels_last(int64_t rank);

/// `image` as [batch, ..., channels] without gaps, copied only if it does not lie so.
Tensor dense_pixels(const Tensor& image, ThreadPool& pool);

/// The code that stands for zero in an image of `zero_point`'s type, if all images have the same.
inline int32_t zero_code(const Tensor& zero_point) {
  return zero_point.dtype() == DType::kU8 && zero_point.size() == 1 ? *zero_point.data<uint8_t>()
                                                                    : 0;
}

/// Where the windows of a convolution lie in images of one shape.
class ImagePatches {
 public:
  struct Layout {
    /// A segment is a whole row of taps, which needs a dilation of one, and not a single tap.
    bool merges_taps = false;
    /// Elements past the image's end that must be readable.
    int64_t slack = 0;
  };

  /// An image as the left operand of a product.
  struct Rows {
    /// What `patches` points into: the image itself if it is channels-last and needs no padding.
    Tensor padded;
    kernels::Patches patches;
  };

  ImagePatches(const Shape& image, const Window& window, Layout layout);

  /// `zero_point` is what the padding holds: one element of the image's type, or one for each
  /// image.
  Rows rows_of(const Tensor& image, const Tensor& zero_point, ThreadPool& pool) const;

 private:
  Tensor padded(const Tensor& image, const Tensor& filler, ThreadPool& pool) const;

  Shape shape_;
  Dims before_;
  int64_t slack_;
  int64_t rows_;
  std::vector<int64_t> row_offsets_;
  std::vector<int64_t> segments_;
};

}  // namespace narrowcast::cpu
