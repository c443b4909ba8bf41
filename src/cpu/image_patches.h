#pragma once

#include "base/thread_pool.h"
#include "kernels/patches.h"
#include "narrowcast/tensor.h"
#include "ops/window.h"

namespace narrowcast::cpu {

/// The memory order of a channels-last tensor.
Dims channels_last(int64_t rank);

/// The windows of a convolution or a pool over an image, as patches. The image is used in place if
/// it is channels-last and needs no padding, and is otherwise copied once.
class ImagePatches {
 public:
  struct Layout {
    /// A segment is a whole row of taps, which needs a dilation of one, and not a single tap.
    bool merges_taps = false;
    /// Elements past the image's end that must be readable.
    int64_t slack = 0;
  };

  /// `filler`, a tensor of one element, is what the padding holds.
  ImagePatches(const Tensor& image, const ops::Window& window, const Tensor& filler, Layout layout,
               ThreadPool& pool);

  const kernels::Patches& patches() const { return patches_; }

 private:
  Tensor padded_;
  Tensor row_offsets_;
  Tensor segments_;
  kernels::Patches patches_;
};

}  // namespace narrowcast::cpu
