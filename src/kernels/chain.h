#pragma once

#include <span>
#include <variant>
#include <vector>

#include "base/thread_pool.h"
#include "kernels/functions.h"
#include "narrowcast/tensor.h"

namespace narrowcast::kernels {

/// Elementwise fp32 operations that run as one, a block at a time, so that what passes between
/// them stays in the first-level cache. Slots number the operands and then the instructions'
/// results; the last result is the chain's.
struct Chain {
  static constexpr size_t kMostSlots = 24;

  struct Instruction {
    std::variant<Unary, Binary> function;
    size_t first = 0;
    size_t second = 0;
  };
  std::vector<Instruction> instructions;
};

/// The operands, of any type, are broadcast together and read as fp32. The result is laid out like
/// the largest of them.
Tensor run_chain(const Chain& chain, std::span<const Tensor* const> operands, ThreadPool& pool);

}  // namespace narrowcast::kernels
