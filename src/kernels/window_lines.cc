#include "kernels/window_lines.h"

namespace narrowcast::kernels {

std::span<const Source> find_sources(const Tensor& image, const Window& window, int64_t line,
                                     Source* sources) {
  int64_t count = 1;
  sources[0] = {0, 0};
  int64_t taps = window.kernel.back();
  for (int64_t axis = window.kernel.size() - 2; axis >= 0; taps *= window.kernel[axis--]) {
    const int64_t start = (line % window.output[axis] * window.strides[axis]) - window.before[axis];
    line /= window.output[axis];
    const auto [first, end] = taps_inside(window, axis, start);
    for (int64_t tap = end - 1; tap >= first; --tap) {
      const int64_t offset = (start + (tap * window.dilations[axis])) * image.strides()[axis + 1];
      for (int64_t i = 0; i < count; ++i) {
        sources[((tap - first) * count) + i] = {sources[i].offset + offset,
                                                sources[i].first_tap + (tap * taps)};
      }
    }
    count *= end - first;
  }
  for (Source& source : std::span(sources, count)) source.offset += line * image.strides()[0];
  return {sources, static_cast<size_t>(count)};
}

}  // namespace narrowcast::kernels
