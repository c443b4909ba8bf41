#pragma once

#include <cstddef>
#include <limits>
#include <optional>

#include "formats/quantization.h"
#include "kernels/extremes.h"
#include "kernels/functions.h"
#include "narrowcast/dtype.h"

namespace narrowcast::kernels {

struct Rescale;

/// What happens to a product's sums before they leave the cache, in the order of these fields.
struct Epilogue {
  /// Set by a product that rounds its rows itself: one for each row. It cannot also fake-quantise.
  const float* row_scales = nullptr;
  float scale = 1;
  /// One for each column, or null.
  const float* column_scales = nullptr;
  const float* bias = nullptr;
  /// Rounds to the nearest value that has a uint8 code: a quantisation and its inverse.
  std::optional<Quantization> fake_quantize;
  /// Added: fp32, or uint8 if it has a map. A stride of zero repeats one row.
  const void* residual = nullptr;
  int64_t residual_stride = 0;
  std::optional<Quantization> residual_map;
  Unary activation = Unary::kIdentity;
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();

  /// fp32; uint8 through `result_map`; or int32, for integer sums with none of the above applied.
  DType dtype = DType::kF32;
  Quantization result_map;
  void* result = nullptr;
  int64_t result_stride = 0;

  /// For sums of integers, this takes the place of all but the result and its stride.
  const Rescale* rescale = nullptr;
  /// One for each row, added before `rescale`, or null.
  const int32_t* row_addends = nullptr;

  /// For a convolution: how many rows make an image. The arrays below have an entry for each image,
  /// or are null.
  int64_t image_rows = 0;
  /// The maps of the codes that are multiplied. The scales multiply `scale`, and the zero points
  /// take the place of the one that all rows have otherwise.
  const float* image_scales = nullptr;
  const uint8_t* image_zero_points = nullptr;
  /// They are widened to include the results, which must be fp32.
  Extremes* image_extremes = nullptr;

  /// For the rows from those of `image` on.
  Epilogue from_image(int64_t image) const {
    Epilogue rest = *this;
    const int64_t rows = image * image_rows;
    if (result) {
      rest.result = static_cast<std::byte*>(result) + (rows * result_stride * size_of(dtype));
    }
    if (residual) {
      rest.residual = static_cast<const std::byte*>(residual) +
                      (rows * residual_stride * (residual_map ? 1 : 4));
    }
    if (image_scales) rest.image_scales += image;
    if (image_zero_points) rest.image_zero_points += image;
    if (image_extremes) rest.image_extremes += image;
    return rest;
  }
};

}  // namespace narrowcast::kernels
