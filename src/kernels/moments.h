#pragma once

#include <array>

#include "base/thread_pool.h"
#include "narrowcast/tensor.h"

namespace narrowcast::kernels {

struct Moments {
  /// How many of the last axes they are taken over.
  int64_t axes = 0;
  /// How many neighbours along the axis before those share theirs, as a group norm's channels do.
  int64_t members = 1;
};

/// The mean and the variance of fp32 `x`, whose last axes are kept with a size of one. It reads
/// memory once, whether the channels of an image lie first or last.
std::array<Tensor, 2> moments(const Tensor& x, Moments plan, ThreadPool& pool);

}  // namespace narrowcast::kernels
