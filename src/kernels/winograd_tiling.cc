#include "kernels/winograd_tiling.h"

#include "base/arithmetic.h"

namespace narrowcast::kernels {
namespace {

struct Facts {
  int64_t axes;
  int64_t taps;
  int64_t results;
};

constexpr Facts kFacts[kWinogradSchemes] = {{2, 3, 4}, {2, 3, 2}, {1, 3, 4}, {1, 5, 4}, {1, 7, 2}};

}  // namespace

std::array<TileAxis, 2> tiling(Winograd scheme, const Window& window) {
  std::array<TileAxis, 2> axes;
  for (int64_t i = 0; i < window.kernel.size(); ++i) {
    const int64_t results = window.kernel[i] == 1 ? 1 : kFacts[static_cast<int>(scheme)].results;
    axes[i + 2 - window.kernel.size()] = {.input = window.input[i],
                                          .before = window.before[i],
                                          .output = window.output[i],
                                          .points = results + window.kernel[i] - 1,
                                          .results = results,
                                          .tiles = divide_up(window.output[i], results)};
  }
  // Treat an image of one column as one row, whose outputs are finished together.
  if (axes[1].input == 1 && axes[1].output == 1 && axes[1].points == 1) std::swap(axes[0], axes[1]);
  return axes;
}

std::optional<Winograd> choose_winograd(const Window& window, int64_t batch, const Panels& plain) {
  constexpr int64_t kFewestChannels = 32;
  const int64_t inputs = plain.segments * plain.segment_length / window.kernel.elements();
  const int64_t outputs = plain.columns;
  const bool integer = plain.reads_codes();
  if (integer && (inputs % 32 != 0 || 255 * plain.heaviest_column >= 1 << 25)) return std::nullopt;
  // In multiply-adds: fetching a weight, and transforming one channel at one point.
  constexpr double kFetch = 8;
  // A product in int16 is faster, and has its operands rounded and its sums scaled.
  const double transform = plain.rounds_rows() ? 32 : 16;
  const int64_t rank = window.kernel.size();
  const Dims ones = Dims::filled(rank, 1);
  if (rank > 2 || window.strides != ones || window.dilations != ones ||
      std::min(inputs, outputs) < kFewestChannels || batch * window.output.elements() == 0) {
    return std::nullopt;
  }
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const double per_tile = (integer ? panel_size().cost_of_16_bits : 1) *
                          (1 + (transform / real(inputs)) + (transform / real(outputs)));
  // The transformed weights take more memory, so require a gain of 10%.
  double least =
      0.9 * real(window.kernel.elements()) * (real(batch * window.output.elements()) + kFetch);
  std::optional<Winograd> best;
  for (size_t index = 0; index < (integer ? 1 : kWinogradSchemes); ++index) {
    const Facts& facts = kFacts[index];
    if (std::ranges::count(window.kernel, facts.taps) != facts.axes ||
        std::ranges::count(window.kernel, 1) != rank - facts.axes) {
      continue;
    }
    const auto [down, across] = tiling(static_cast<Winograd>(index), window);
    const double cost = real(down.points * across.points) *
                        ((real(batch * down.tiles * across.tiles) * per_tile) + kFetch);
    if (cost >= least) continue;
    least = cost;
    best = static_cast<Winograd>(index);
  }
  return best;
}

}  // namespace narrowcast::kernels
