#pragma once

#include <limits>
#include <optional>

#include "formats/quantization.h"
#include "kernels/functions.h"
#include "narrowcast/dtype.h"

namespace narrowcast::kernels {

struct Rescale;

/// What happens to a product's sums before they leave the cache, in the order of these fields.
struct Epilogue {
  /// For sums of integers, one for each row, or null.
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
};

}  // namespace narrowcast::kernels
