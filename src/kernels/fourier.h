#pragma once

#include "base/thread_pool.h"
#include "tensor/fourier_transform.h"

namespace narrowcast::kernels {

/// For fp32, with a row in each lane. It computes in FP64, or faint bins would cancel to exactly
/// zero, and a phase that is found by dividing them would be NaN. Returns false, having done
/// nothing, where the length has a large prime factor or the rows are too few to fill the lanes.
bool transform_rows(const FourierTransform& transform, const Tensor& x, const Tensor& result,
                    ThreadPool& pool);

}  // namespace narrowcast::kernels
