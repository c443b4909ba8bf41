// Transforms a convolution's weights from [panel][tap][channel][column] to
// [panel][point][layer][channel][column].
#include "kernels/matrices.h"
#include "kernels/winograd_tiling.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/winograd_weights.cc"
#include <hwy/foreach_target.h>

#include "kernels/tiles-inl.h"
#include "kernels/winograd_integers-inl.h"
#include "kernels/winograd_transforms-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {
namespace {

class PanelSpreader {
 public:
  PanelSpreader(Winograd scheme, const Tiling& tiling, const Panels& plain)
      : scheme_(scheme),
        plain_(plain),
        layers_(tiling.layers()),
        tap_steps_(plain.steps() / tiling.all(&TileAxis::taps)),
        // A step of four bytes becomes two of int16.
        layer_steps_(plain.is_integer() ? 2 * tap_steps_ : tap_steps_) {}

  // At one point.
  int64_t steps() const { return std::ssize(layers_) * layer_steps_; }

  void spread(int64_t column, int64_t width, float* to) const {
    for (const Layer& layer : layers_) {
      const std::byte* taps = plain_.data + plain_.offset_of(column) +
                              (width * plain_.column_bytes(layer.first_tap * tap_steps_));
      if (plain_.is_integer()) {
        IntegerTileTransform::spread_taps(reinterpret_cast<const int32_t*>(taps), tap_steps_, width,
                                          reinterpret_cast<int32_t*>(to), steps() * width);
      } else {
        spread_floats(taps, layer, width, to);
      }
      to += layer_steps_ * width;
    }
  }

 private:
  void spread_floats(const void* taps, const Layer& layer, int64_t width, float* to) const {
    visit_scheme(scheme_, [&]<class Transforms>(Transforms) {
      visit_weight_type(plain_.dtype, [&]<class Weight>() {
        Transforms::spread_taps(static_cast<const Weight*>(taps), layer.shares.data(),
                                tap_steps_ * width, to, steps() * width);
      });
    });
  }

  Winograd scheme_;
  const Panels& plain_;
  std::vector<Layer> layers_;
  int64_t tap_steps_;
  int64_t layer_steps_;
};

}  // namespace

// `plain` holds floats, or int8 weights for uint8 images. If it `rounds`, each point's weights are
// as round_columns() writes them.
Tensor spread_weights(Winograd scheme, const Tiling& tiling, const Panels& plain, bool rounds,
                      ThreadPool& pool) {
  const PanelSpreader spreader(scheme, tiling, plain);
  const int64_t points = tiling.all(&TileAxis::points);
  const int64_t steps = spreader.steps();
  const int64_t point_cells = rounds ? divide_up(steps, 2) + 1 : steps;
  const int64_t per_column = points * point_cells;
  Tensor result = Tensor::empty(DType::kF32, {round_up(plain.columns, kLanes) * per_column});
  const Scratch scratch(rounds ? 4 * points * steps * kPanelWidth : 0, pool);
  const int64_t cost = (rounds ? 64 : 16) * per_column;
  pool.run(divide_up(plain.columns, kPanelWidth), cost, [&](int64_t panel, int thread) {
    const int64_t column = panel * kPanelWidth;
    const int64_t width = round_up(std::min(kPanelWidth, plain.columns - column), kLanes);
    float* const to = result.mutable_data<float>() + (column * per_column);
    float* const floats = rounds ? reinterpret_cast<float*>(scratch.of(thread)) : to;
    spreader.spread(column, width, floats);
    for (int64_t point = 0; rounds && point < points; ++point) {
      round_columns(floats + (point * steps * width), steps, width,
                    reinterpret_cast<std::byte*>(to + (point * point_cells * width)));
    }
  });
  return result;
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "kernels/dispatch.h"

namespace narrowcast::kernels {

HWY_EXPORT(spread_weights);

WinogradWeights winograd_weights(Winograd scheme, const Window& window, const PackedWeights& plain,
                                 ThreadPool& pool) {
  // Weights in int16 are surveyed and transformed as floats.
  const bool rounds = plain.panels().rounds_rows();
  const PackedWeights source = rounds ? plain.as_floats() : plain;
  const Panels& panels = source.panels();
  const Tiling tiling(scheme, window);
  WinogradWeights weights;
  for (const Layer& layer : panels.is_integer() ? std::vector<Layer>() : tiling.layers()) {
    weights.gains.push_back(winograd_gains(panels, panels.steps() / window.kernel.elements(),
                                           layer.first_tap, tiling.all(&TileAxis::layer_taps)));
    if (!weights.gains.back()) return {};
  }
  weights.spread = NARROWCAST_DISPATCH(spread_weights)(scheme, tiling, panels, rounds, pool);
  return weights;
}

}  // namespace narrowcast::kernels
#endif
