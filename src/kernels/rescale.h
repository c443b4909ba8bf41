#pragma once

#include <vector>

#include "base/thread_pool.h"
#include "narrowcast/tensor.h"

namespace narrowcast::kernels {

/// Exact fixed-point arithmetic on int32 values, in the order of these fields. Each vector has one
/// entry for each column, or one for all. No step may overflow.
struct Rescale {
  /// Keeps the bits of an unsigned input that came in a signed type.
  int32_t mask = -1;
  std::vector<int32_t> addends{0};
  /// TOSA's apply_scale_32, on a value that fits in `shift` bits. Empty if there is none.
  std::vector<int32_t> multipliers;
  std::vector<int32_t> shifts;
  bool double_round = false;
  int32_t zero_point = 0;
  int32_t low = INT32_MIN;
  int32_t high = INT32_MAX;
  /// An integer type of up to 32 bits, which takes the result's low bits.
  DType dtype = DType::kI32;
};

/// The columns of `x` are its last axis.
Tensor rescale(const Tensor& x, const Rescale& plan, ThreadPool& pool);

}  // namespace narrowcast::kernels
