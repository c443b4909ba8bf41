#include "reference/sampling.h"

#include "base/poller.h"
#include "tensor/views.h"

namespace narrowcast::reference {

std::vector<int64_t> tap_sources(const Window& w) {
  std::vector<int64_t> sources;
  if (w.output.contains(0)) return sources;
  const Dims strides = row_major_strides(w.input);
  Dims tap = Dims::filled(w.input.size(), 0);
  Dims position = tap;
  Poller poller;
  do {
    do {
      int64_t source = 0;
      for (int64_t axis = 0; axis < tap.size() && source != kPadding; ++axis) {
        const int64_t place =
            (position[axis] * w.strides[axis]) + (tap[axis] * w.dilations[axis]) - w.before[axis];
        source = place >= 0 && place < w.input[axis] ? source + (place * strides[axis]) : kPadding;
      }
      sources.push_back(source);
      poller.advance();
    } while (advance(position, w.output));
  } while (advance(tap, w.kernel));
  return sources;
}

}  // namespace narrowcast::reference
