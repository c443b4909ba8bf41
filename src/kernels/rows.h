#pragma once

#include "base/thread_pool.h"
#include "narrowcast/tensor.h"

// fp32 kernels that normalise each row of a tensor.
namespace narrowcast::kernels {

/// In place, on `rows` rows that lie one after another. For weights, so the least may become zero.
void softmax_rows(float* data, int64_t rows, int64_t length);
/// The same for results that will be rounded to 16 bits: to about 2^-18 of their size, and with
/// zeros for those below 2^-40 of the largest.
void coarse_softmax_rows(float* data, int64_t rows, int64_t length);

Tensor softmax(const Tensor& x, int64_t axis, ThreadPool& pool);
Tensor log_softmax(const Tensor& x, int64_t axis, ThreadPool& pool);

/// (x - mean) / sqrt(variance + epsilon) * gain + shift along the last axis.
struct Normalization {
  /// Without it the mean is taken as zero, as in RMSNorm.
  bool centred = true;
  float epsilon = 0;
  /// Contiguous fp32 with one entry for each element of a row, or absent.
  Tensor gain;
  Tensor shift;
};

Tensor normalize(const Tensor& x, const Normalization& normalization, ThreadPool& pool);
void normalize_row(const float* from, int64_t length, const Normalization& normalization,
                   float* to);

}  // namespace narrowcast::kernels
