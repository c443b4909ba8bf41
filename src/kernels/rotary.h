#pragma once

#include "base/thread_pool.h"
#include "narrowcast/tensor.h"

namespace narrowcast::kernels {

/// x * cosines + concat(-second, first) * sines in fp32, joined along the last axis, and broadcast.
/// With the halves of x for `first` and `second`, it is a rotary position embedding.
struct Rotary {
  const Tensor& x;
  const Tensor& cosines;
  const Tensor& second;
  const Tensor& first;
  const Tensor& sines;
};

/// The result's rows are dense, and lie in the order of those of x.
Tensor rotate_halves(const Rotary& rotary, ThreadPool& pool);

}  // namespace narrowcast::kernels
