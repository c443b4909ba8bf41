#pragma once

#include <optional>
#include <vector>

#include "kernels/panels.h"
#include "rewrite/rewriter.h"

namespace narrowcast::cpu {

/// Constant weights as they are stored: the real values are `stored` times `scales`.
struct Weights {
  /// fp32, fp16, bf16, int16 or int8.
  Tensor stored;
  /// Broadcasts to `stored`.
  Tensor scales = Tensor::scalar(1.0F);

  /// One scale for each index along `axis`, unless they vary along another.
  std::optional<std::vector<float>> scales_along(int64_t axis) const;
};

/// The weights that `value` holds, if it is a constant, 16-bit floats that are widened and perhaps
/// scaled, or a Dequantize that has no blocks.
std::optional<Weights> find_weights(const Rewriter& rw, ValueId value);

/// The same as int16, if they are symmetric codes of 16 bits or of 8.
std::optional<Weights> find_int16_weights(const Rewriter& rw, ValueId value);

/// The same for a matrix [depth, columns] with a scale for each block of a column. A short last
/// block is filled up with zeros.
std::optional<kernels::BlockWeights> find_block_weights(const Rewriter& rw, ValueId value);

/// `codes` less their zero point, which is null or runs along `axis`, as int8. Absent if they do
/// not fit.
Tensor centred_codes(const Tensor& codes, const Tensor* zero_point, int64_t axis);

}  // namespace narrowcast::cpu
