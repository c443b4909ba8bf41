#pragma once

#include "base/thread_pool.h"
#include "narrowcast/tensor.h"

namespace narrowcast::kernels {

enum class Into : uint8_t { kReplace, kAdd };

enum class Precision : uint8_t {
  kDouble,
  /// Twice as fast: runs of kLongestSingleSum terms are summed in fp32, and their totals in FP64.
  /// Small products, and operands near the ends of fp32's range, stay in FP64 all the same.
  kSingle,
};
inline constexpr int64_t kLongestSingleSum = 192;

/// c = a * b in FP64, where `c` is row-major. `a` and `b` are matrices of any type and layout, so
/// weights need no FP64 copy. It is the reference's, and shares no code with the fast products.
void gemm_f64(const Tensor& a, const Tensor& b, double* c, ThreadPool& pool,
              Into into = Into::kReplace, Precision precision = Precision::kDouble);

}  // namespace narrowcast::kernels
