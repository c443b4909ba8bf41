#pragma once

#include <span>

#include "base/thread_pool.h"
#include "formats/encoding.h"
#include "narrowcast/tensor.h"

namespace narrowcast::quantize {

struct RoundedWeights {
  /// [channels, depth].
  Tensor codes;
  /// fp32 [channels, blocks]. The last block may be short.
  Tensor scales;
};

struct RoundingAids {
  /// No scale of a channel is below its entry, if there are any.
  std::span<const float> least_scales;
  /// The FP64 sum of x' * x over `rows` input rows x, if weights are to make up for each other.
  Tensor gram;
  double rows = 0;
  /// The type that scales are rounded to, before the weights are.
  DType scale_type = DType::kF32;
};

/// Few rows make the correlations of `depth` inputs unreliable, and trusting them would fit the
/// weights to the samples. So they are multiplied by this.
inline double trust_in_correlations(double rows, int64_t depth) {
  return rows / (rows + (0.5 * static_cast<double>(depth)));
}

/// Rounds `weights`, which are [channels, depth], symmetrically. With a Gram matrix they are
/// rounded one input at a time, and those still to come absorb the error so far as well as the
/// inputs' correlations allow (GPTQ, in the form that needs one Cholesky factor and no inverse).
RoundedWeights round_weights(const Tensor& weights, const Encoding& encoding,
                             const RoundingAids& aids, ThreadPool& pool);

/// The fp32 values that `rounded` stands for, which has no short block.
Tensor values_of(const RoundedWeights& rounded, const Encoding& encoding);

}  // namespace narrowcast::quantize
