#pragma once

#include <cstdint>

#include "base/thread_pool.h"

namespace narrowcast::kernels {

struct GemmSize {
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

enum class Into : uint8_t { kReplace, kAdd };

/// c = a * b in FP64, all row-major. It is the reference's, and shares no code with the fast
/// products.
void gemm_f64(const double* a, const double* b, double* c, GemmSize size, ThreadPool& pool,
              Into into = Into::kReplace);

}  // namespace narrowcast::kernels
