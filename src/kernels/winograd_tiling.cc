#include "kernels/winograd_tiling.h"

namespace narrowcast::kernels {
namespace {

struct Facts {
  int64_t axes;
  int64_t taps;
  int64_t results;
};

constexpr Facts kFacts[kWinogradSchemes] = {{2, 3, 4}, {2, 3, 2}, {1, 3, 4}, {1, 4, 5}, {1, 5, 4}};

// The axis after those that a scheme transforms.
int64_t end_of_transformed(const Window& window) {
  int64_t end = window.kernel.size();
  while (end > 0 && window.kernel[end - 1] == 1) --end;
  return end;
}

bool suits(const Facts& facts, const Window& window) {
  const int64_t end = end_of_transformed(window);
  for (int64_t axis = end - facts.axes; axis < end; ++axis) {
    if (axis < 0 || window.strides[axis] != 1 || window.kernel[axis] < facts.taps ||
        (facts.axes > 1 && window.kernel[axis] > facts.taps)) {
      return false;
    }
  }
  return true;
}

}  // namespace

Tiling::Tiling(Winograd scheme, const Window& window) {
  const Facts& facts = kFacts[static_cast<int>(scheme)];
  const int64_t rank = window.kernel.size();
  const int64_t end = end_of_transformed(window);
  for (int64_t i = 0; i < rank; ++i) {
    TileAxis& axis = axes[i + 3 - rank];
    axis = {window.input[i],   window.before[i],    window.output[i],
            window.strides[i], window.dilations[i], window.kernel[i]};
    if (i < end - facts.axes || i >= end) continue;
    axis.results = facts.results;
    axis.points = facts.results + facts.taps - 1;
  }
  // Treat an image of one column as one row, whose outputs are finished together.
  if (axes[2].input == 1 && axes[2].output == 1 && axes[2].taps == 1) std::swap(axes[1], axes[2]);
}

std::vector<Layer> Tiling::layers() const {
  std::vector<Layer> layers(all(&TileAxis::layers));
  for (int64_t number = 0; Layer& layer : layers) {
    layer.shares.fill(1);
    int64_t rest = number++;
    int64_t taps_after = 1;
    for (int i = 2; i >= 0; --i) {
      const TileAxis& axis = axes[i];
      const int64_t span = axis.layer_taps();
      const int64_t last = axis.taps - span;
      const int64_t first = std::min(rest % axis.layers() * span, last);
      for (int64_t tap = std::max(first, last);
           tap < std::min(first + span, (axis.layers() - 1) * span); ++tap) {
        layer.shares[tap - first] = 0.5F;
      }
      layer.first_taps[i] = first;
      layer.first_tap += first * taps_after;
      taps_after *= axis.taps;
      rest /= axis.layers();
    }
  }
  return layers;
}

std::optional<Winograd> choose_winograd(const Window& window, int64_t batch, const Panels& plain) {
  constexpr int64_t kFewestChannels = 16;
  const int64_t inputs = plain.segments * plain.segment_length / window.kernel.elements();
  const int64_t outputs = plain.columns;
  const bool integer = plain.reads_codes();
  if (integer && (inputs % 32 != 0 || 255 * plain.heaviest_column >= 1 << 25)) return std::nullopt;
  if (window.kernel.size() > 3 || std::min(inputs, outputs) < kFewestChannels ||
      batch * window.output.elements() == 0) {
    return std::nullopt;
  }
  // In multiply-adds: fetching a weight, and transforming one channel at one point.
  constexpr double kFetch = 8;
  // A product in int16 is faster, and has its operands rounded and its sums scaled.
  const double transform = plain.rounds_rows() ? 32 : 16;
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  // The transformed weights take more memory, so require a gain of 10%.
  double least =
      0.9 * real(window.kernel.elements()) * (real(batch * window.output.elements()) + kFetch);
  std::optional<Winograd> best;
  const size_t schemes = integer ? 1 : suits(kFacts[0], window) ? 2 : kWinogradSchemes;
  for (size_t index = 0; index < schemes; ++index) {
    if (!suits(kFacts[index], window)) continue;
    const Tiling tiling(static_cast<Winograd>(index), window);
    const double layers = real(tiling.all(&TileAxis::layers));
    const double per_tile =
        (integer ? panel_size().cost_of_16_bits : 1) *
        (1 + (transform / (layers * real(inputs))) + (transform / real(outputs)));
    const double cost = layers * real(tiling.all(&TileAxis::points)) *
                        ((real(batch) * real(tiling.all(&TileAxis::tiles)) * per_tile) + kFetch);
    if (cost >= least) continue;
    least = cost;
    best = static_cast<Winograd>(index);
  }
  return best;
}

}  // namespace narrowcast::kernels
