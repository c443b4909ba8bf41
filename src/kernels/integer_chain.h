#pragma once

#include <span>
#include <vector>

#include "base/thread_pool.h"
#include "narrowcast/tensor.h"

namespace narrowcast::kernels {

/// A fused sequence of elementwise operations on uint8, int8, int32 and int64. Slots are numbered
/// as in Chain. Each result wraps around in its own type.
struct IntegerChain {
  enum class Function : uint8_t {
    kCast,
    kAdd,
    kSubtract,
    kMultiply,
    kMaximum,
    kMinimum,
    /// Divides by 2^`bits`, rounding towards zero.
    kDivide,
    /// Modulo 2^`bits`. The result is never negative.
    kModulo,
  };

  struct Instruction {
    Function function = Function::kCast;
    DType dtype = DType::kNone;
    size_t first = 0;
    size_t second = 0;
    int bits = 0;
  };
  std::vector<Instruction> instructions;
};

/// The operands are broadcast together. They may also be bool, or fp32, which is read as int32. The
/// result is laid out like the largest of them.
Tensor run_chain(const IntegerChain& chain, std::span<const Tensor* const> operands,
                 ThreadPool& pool);

}  // namespace narrowcast::kernels
