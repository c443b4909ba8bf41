#pragma once

#include "base/thread_pool.h"
#include "formats/quantization.h"
#include "narrowcast/tensor.h"

namespace narrowcast::kernels {

/// Sums of rows that are picked from a table, as in PyTorch's EmbeddingBag.
struct Bags {
  /// They are summed in fp32.
  static constexpr int64_t kMostRows = 256;

  bool averages = false;
  /// Of a table of uint8 codes.
  Quantization map{1, 0};
};

/// `table` is a matrix of fp32 or uint8, and the last axis of `indices` holds a bag, of at least
/// one row. The result has the table's columns in place of that axis. Fails for an index out of
/// range.
Tensor sum_bags(const Tensor& table, const Tensor& indices, const Bags& bags, ThreadPool& pool);

}  // namespace narrowcast::kernels
