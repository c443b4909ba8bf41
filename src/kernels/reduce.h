#pragma once

#include "base/thread_pool.h"
#include "kernels/chain.h"
#include "narrowcast/tensor.h"

namespace narrowcast::kernels {

struct Reduction {
  enum class Kind : uint8_t { kSum, kMean, kProduct, kMax, kMin };

  Kind kind = Kind::kSum;
  /// In a sum or a mean, each element counts as its magnitude to this power, unless it is zero.
  double power = 0;
  /// Of the results: fp32, or fp64, in which integers stay exact.
  DType dtype = DType::kF32;
};

/// Elementwise work on fp32 results, done on each block of them while it is in cache.
struct PostOps {
  const Chain* chain = nullptr;
  /// The chain's operands, which broadcast to the results. A null one stands for the results.
  std::span<const Tensor* const> operands;
};

/// Reduces a tensor of any type and layout over `axes`, which stay with size one. Short runs are
/// combined in fp32 and their totals in fp64, so a long sum is as accurate as a short one. It is
/// cut into parts at places that depend on its shape alone, and so not on the threads.
Tensor reduce(const Tensor& x, const Dims& axes, const Reduction& reduction, ThreadPool& pool,
              const PostOps& post_ops = {});

}  // namespace narrowcast::kernels
