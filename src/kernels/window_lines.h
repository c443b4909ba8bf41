#pragma once

#include <span>

#include "narrowcast/tensor.h"
#include "tensor/window.h"

// A line is the pixels along an image's last spatial axis. Kernels that walk windows line by line
// pass over the padding, and so need no padded copy.
namespace narrowcast::kernels {

/// An image row, and the kernel row that is applied to it.
struct Source {
  int64_t offset;
  int64_t first_tap;
};

/// The taps along `axis`, from the first up to the second, that fall inside the image when the
/// window starts at `start`.
inline std::pair<int64_t, int64_t> taps_inside(const Window& window, int64_t axis, int64_t start) {
  const int64_t step = window.dilations[axis];
  int64_t first = 0;
  int64_t end = window.kernel[axis];
  while (first < end && start + (first * step) < 0) ++first;
  while (first < end && start + ((end - 1) * step) >= window.input[axis]) --end;
  return {first, end};
}

/// Writes the sources of the result's line number `line`, and returns them. `image` is
/// [batch, ..., channels], and `sources` has room for each line of the window.
std::span<const Source> find_sources(const Tensor& image, const Window& window, int64_t line,
                                     Source* sources);

}  // namespace narrowcast::kernels
