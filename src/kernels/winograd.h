#pragma once

#include <optional>

#include "kernels/product.h"
#include "tensor/window.h"

// fp32 convolution with as little as a quarter of the multiplies. Winograd's method makes a tile of
// results by one product at each of a few points, between two transforms that only add and scale.
namespace narrowcast::kernels {

/// The kernel, by the tile of results. A line may lie along either axis.
enum class Winograd : uint8_t {
  k3x3By4x4,
  k3x3By2x2,
  k3By4,
  k5By4,
  k7By2,
};
inline constexpr size_t kWinogradSchemes = 5;

/// The scheme that should be fastest, unless it is the plain product.
std::optional<Winograd> choose_winograd(const Window& window, int64_t batch, int64_t inputs,
                                        int64_t outputs);

/// From an ungrouped convolution's plain weights.
Tensor winograd_weights(Winograd scheme, const Panels& plain, ThreadPool& pool);

/// `image` is [batch, ..., channels] without gaps or padding. Returns false, with the result
/// unspecified, if a sum is not finite: the transforms would spread an infinity or a NaN to pixels
/// that do not read it.
bool winograd_convolve(Winograd scheme, const Tensor& image, const Window& window,
                       const Tensor& weights, int64_t outputs, const Epilogue& epilogue,
                       ThreadPool& pool);

}  // namespace narrowcast::kernels
