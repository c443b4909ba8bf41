#pragma once

#include "base/thread_pool.h"
#include "narrowcast/tensor.h"

namespace narrowcast::kernels {

enum class Into : uint8_t { kReplace, kAdd };

/// c = a * b in FP64. `a` and `c` are row-major, with `rows` rows. `b` is a matrix of any type and
/// layout, so weights need no FP64 copy. It is the reference's, and shares no code with the fast
/// products.
void gemm_f64(const double* a, const Tensor& b, double* c, int64_t rows, ThreadPool& pool,
              Into into = Into::kReplace);

}  // namespace narrowcast::kernels
