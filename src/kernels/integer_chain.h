#pragma once

#include <span>
#include <vector>

#include "base/thread_pool.h"
#include "narrowcast/tensor.h"

namespace narrowcast::kernels {

/// Elementwise operations on uint8, int8, int32 and int64 that run as one, as those of a Chain do,
/// and with its slots. Each result wraps into its own type.
struct IntegerChain {
  enum class Function : uint8_t {
    kCast,
    kAdd,
    kSubtract,
    kMultiply,
    kMaximum,
    kMinimum,
    /// By two to the power of `bits`, towards zero.
    kDivide,
    /// The same divisor. The result is never negative.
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
