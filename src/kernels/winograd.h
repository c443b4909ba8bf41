#pragma once

#include <optional>
#include <vector>

#include "kernels/product.h"
#include "tensor/window.h"

// Winograd convolution, with as little as a quarter of the multiplies. A tile of outputs takes one
// product at each of a few interpolation points, between an input transform ("spread") and an
// output transform ("gather").
//
// A kernel that is larger than a scheme's is cut into layers of that size: the planes of a 3x3x3
// one, say, or three runs of a long 1-D one. Their transformed inputs are stacked like channels, so
// one product sums them all.
namespace narrowcast::kernels {

/// A layer's size, then the output tile's: k3x3By4x4 is F(4x4, 3x3). The 1-D schemes run along the
/// last axis that has several taps. uint8 images use only the first, which is exact for them. With
/// int16 weights the transforms are in fp32, and their results are rounded to int16 at each point.
enum class Winograd : uint8_t {
  k3x3By4x4,
  k3x3By2x2,
  k3By4,
  k4By5,
  k5By4,
};
inline constexpr size_t kWinogradSchemes = 5;

/// The scheme that the cost model prefers for an ungrouped convolution with these `plain` weights.
/// None if the direct product should be faster.
std::optional<Winograd> choose_winograd(const Window& window, int64_t batch, const Panels& plain);

struct WinogradWeights {
  /// Absent if a filter is sparse, as one that shifts or masks is. Its results can be small where
  /// their windows are not, which no guard would see.
  Tensor spread;
  /// For each layer: how much each input channel counts, and which channels the filters read, as
  /// the guard takes them. None for codes, whose sums are exact.
  std::vector<Tensor> gains;
};

/// They serve images of any size.
WinogradWeights winograd_weights(Winograd scheme, const Window& window, const PackedWeights& plain,
                                 ThreadPool& pool);

struct WinogradOperands {
  /// [batch, ..., channels] without gaps or padding: fp32, or uint8 codes around `zero_point`.
  const Tensor& image;
  int32_t zero_point;
  const Window& window;
  const Panels& plain;
  const WinogradWeights& weights;
};

/// Pixels whose windows are blank, or far smaller than a neighbour, are computed directly.
/// Returns false, with the result unspecified, if a sum is not finite: the transforms would spread
/// an infinity or a NaN to pixels that do not read it. Also, in fp32, if a pixel must be computed
/// again whose first result the epilogue's extremes already include.
bool winograd_convolve(Winograd scheme, const WinogradOperands& operands, const Epilogue& epilogue,
                       ThreadPool& pool);

}  // namespace narrowcast::kernels
