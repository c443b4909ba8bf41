#pragma once

#include "kernels/panels.h"
#include "runtime/kernel.h"

namespace narrowcast::cpu {

/// Adds `count` multiply-adds of `operands` to `work`. One of int16 counts as the 8-bit ones that
/// would take as long, and one of bf16 as half of one in fp32.
inline void count_multiply_adds(int64_t count, DType operands, runtime::Work& work) {
  if (operands == DType::kBF16) count /= 2;
  if (operands == DType::kI16)
    count =
        static_cast<int64_t>(static_cast<double>(count) * kernels::panel_size().cost_of_16_bits);
  (is_float(operands) ? work.multiply_adds : work.integer_multiply_adds) += count;
}

}  // namespace narrowcast::cpu
