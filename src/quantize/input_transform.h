#pragma once

#include "analysis/channel_ranges.h"
#include "ops/rotation.h"

namespace narrowcast::quantize {

/// What is done to a product's input so that it rounds better: (x - offsets) / divisors along its
/// channels, and then a rotation. The weights and the bias undo it. Each part may be missing.
struct InputTransform {
  std::vector<float> offsets;
  std::vector<float> divisors;
  /// The block of ops/rotation.h, or one.
  int64_t rotation = 1;

  /// Makes it rotate `channels` channels, which must have a rotation_for().
  void add_rotation(int64_t channels, int64_t longest = ops::kLongestRotation);

  /// What multiplies the transformed input, for fp32 `filters` as as_filters() gives them.
  Tensor weights_for(const Tensor& filters) const;
  /// And what must be added to each result.
  std::vector<float> bias_for(const Tensor& filters) const;
  /// The Gram matrix of transformed rows, from the rows' own `gram` and their statistics.
  Tensor gram_for(Tensor gram, const analysis::ChannelRanges& rows) const;
};

/// The largest block by which so many channels can be rotated, or one if there is none.
int64_t rotation_for(int64_t channels);

}  // namespace narrowcast::quantize
