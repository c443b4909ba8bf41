#include "analysis/channel_ranges.h"

#include <cmath>

namespace narrowcast::analysis {

void ChannelRanges::add(const Tensor& tensor, int64_t axis) {
  axis = resolve_axis(axis, tensor.rank());
  const int64_t channels = tensor.shape()[axis];
  const int64_t inner = tensor.shape().from(axis + 1).elements();
  peaks.resize(std::max<size_t>(peaks.size(), channels));
  sums.resize(peaks.size());
  squares.resize(peaks.size());
  const Tensor dense = tensor.contiguous(DType::kF64);
  const auto* x = dense.data<double>();
  for (const double* end = x + dense.size(); x != end; count += static_cast<double>(inner)) {
    for (int64_t channel = 0; channel < channels; ++channel, x += inner) {
      double peak = peaks[channel];
      double sum = 0;
      double square = 0;
      for (const double value : std::span(x, inner)) {
        peak = std::max(peak, std::abs(value));
        sum += value;
        square += value * value;
      }
      peaks[channel] = peak;
      sums[channel] += sum;
      squares[channel] += square;
    }
  }
}

}  // namespace narrowcast::analysis
