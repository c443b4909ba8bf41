#pragma once

#include <vector>

#include "base/thread_pool.h"
#include "narrowcast/tensor.h"

namespace narrowcast::analysis {

/// The sum of x' * x over rows x. A model's matrices of this kind outweigh it, so only the last few
/// rows are held in memory, and the sum of those before them is paged out.
class Gram {
 public:
  /// The rows run along the last axis.
  void add(const Tensor& rows, ThreadPool& pool);

  /// A new FP64 matrix, or nothing if there are no rows.
  Tensor matrix(ThreadPool& pool) const;

 private:
  int64_t width_ = 0;
  std::vector<float> last_rows_;
  Tensor earlier_;
};

}  // namespace narrowcast::analysis
