#pragma once

#include <vector>

#include "base/thread_pool.h"
#include "narrowcast/tensor.h"

namespace narrowcast::analysis {

/// The sum of x' * x over rows x, in fp32. A model's matrices of this kind outweigh it, so only the
/// last few rows are held in memory. Earlier ones are paged out, and so is their sum, which is
/// brought up to date whenever they take as much room as it does.
class Gram {
 public:
  /// The rows run along the last axis.
  void add(const Tensor& rows, ThreadPool& pool);

  /// A new FP64 matrix, or nothing if there are no rows.
  Tensor matrix(ThreadPool& pool) const;

 private:
  void sum_up(ThreadPool& pool) const;

  int64_t width_ = 0;
  mutable std::vector<float> last_rows_;
  mutable std::vector<Tensor> paged_rows_;
  /// How many rows those two hold.
  mutable int64_t waiting_ = 0;
  mutable Tensor sum_;
};

}  // namespace narrowcast::analysis
