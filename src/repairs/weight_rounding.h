#pragma once

#include <span>

#include "base/thread_pool.h"
#include "narrowcast/tensor.h"

namespace narrowcast::repairs {

/// The codes that weights are rounded to.
struct Codes {
  DType dtype = DType::kI8;
  /// The largest magnitude, around the zero point.
  int largest = 127;
  int zero_point = 0;
  /// How many weights of a row share a scale; all of them if zero.
  int64_t block = 0;
};

struct RoundedWeights {
  /// [channels, depth].
  Tensor codes;
  /// fp32 [channels, blocks].
  Tensor scales;
};

struct RoundingAids {
  /// No scale of a channel is below its entry, if there are any.
  std::span<const float> least_scales;
  /// The FP64 sum of x' * x over `rows` input rows x, if weights are to make up for each other.
  Tensor gram;
  double rows = 0;
};

/// Rounds `weights`, which are [channels, depth], symmetrically. With a Gram matrix they are
/// rounded one input at a time, and those still to come absorb the error so far as well as the
/// inputs' correlations allow (GPTQ, in the form that needs one Cholesky factor and no inverse).
RoundedWeights round_weights(const Tensor& weights, const Codes& codes, const RoundingAids& aids,
                             ThreadPool& pool);

/// The fp32 values that `rounded` stands for.
Tensor values_of(const RoundedWeights& rounded, const Codes& codes);

}  // namespace narrowcast::repairs
