#pragma once

#include <optional>

#include "kernels/product.h"
#include "tensor/window.h"

// Convolution with as little as a quarter of the multiplies. Winograd's method makes a tile of
// results by one product at each of a few points, between two transforms that only add and scale.
namespace narrowcast::kernels {

/// The kernel, by the tile of results. A line may lie along either axis. Integers have the first
/// only, and it is exact for them.
enum class Winograd : uint8_t {
  k3x3By4x4,
  k3x3By2x2,
  k3By4,
  k5By4,
  k7By2,
};
inline constexpr size_t kWinogradSchemes = 5;

/// For an ungrouped convolution with these `plain` weights: the scheme that should be fastest,
/// unless the plain product is.
std::optional<Winograd> choose_winograd(const Window& window, int64_t batch, const Panels& plain);

Tensor winograd_weights(Winograd scheme, const Panels& plain, ThreadPool& pool);

struct WinogradOperands {
  /// [batch, ..., channels] without gaps or padding: fp32, or uint8 codes around `zero_point`.
  const Tensor& image;
  int32_t zero_point;
  const Window& window;
  const Panels& plain;
  const Tensor& weights;
};

/// Returns false, with the result unspecified, if a sum is not finite: the transforms would spread
/// an infinity or a NaN to pixels that do not read it.
bool winograd_convolve(Winograd scheme, const WinogradOperands& operands, const Epilogue& epilogue,
                       ThreadPool& pool);

}  // namespace narrowcast::kernels
