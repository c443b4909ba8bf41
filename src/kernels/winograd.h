#pragma once

#include "kernels/product.h"

// 3x3 convolution in fp32 with a quarter of the multiplies: Winograd's F(4x4, 3x3). A tile of 4x4
// results comes from 6x6 inputs by 36 products, between two transforms that only add and scale.
namespace narrowcast::kernels {

inline constexpr int64_t kWinogradTile = 4;
inline constexpr int64_t kWinogradPatch = 6;
inline constexpr int64_t kWinogradPoints = kWinogradPatch * kWinogradPatch;

/// From fp32 filters [outputs, inputs, 3, 3]. They take four times the memory.
PackedWeights winograd_weights(const Tensor& filters);

/// `patches` has a row for each tile of each image, and a segment for each of its 6x6 pixels.
/// `height` and `width` are the result's. Returns false, with the result unspecified, if a sum is
/// not finite: the transforms would spread an infinity or a NaN to pixels that do not read it.
bool winograd_convolve(const Patches& patches, const Panels& weights, int64_t height, int64_t width,
                       const Epilogue& epilogue, ThreadPool& pool);

}  // namespace narrowcast::kernels
