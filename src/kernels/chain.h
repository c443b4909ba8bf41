#pragma once

#include <span>
#include <variant>
#include <vector>

#include "base/thread_pool.h"
#include "kernels/functions.h"
#include "tensor/reader.h"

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

/// A chain with its operands, which must outlive it, broadcast to `shape`.
class BoundChain {
 public:
  BoundChain(const Chain& chain, std::span<const Tensor* const> operands, const Shape& shape,
             const Dims& order);

  /// Sets elements `begin` to `end` - 1 of `result`, whose axes lie in memory in `order`. It may be
  /// one of the operands.
  void run(float* result, int64_t begin, int64_t end) const;

 private:
  const Chain& chain_;
  size_t count_;
  // Left unconstructed: for a small tensor, clearing them all would take longer than the work.
  alignas(Reader) std::byte readers_[Chain::kMostSlots * sizeof(Reader)];
};

/// The operands, of any type, are broadcast together and read as fp32. The result is laid out like
/// the largest of them.
Tensor run_chain(const Chain& chain, std::span<const Tensor* const> operands, ThreadPool& pool);

}  // namespace narrowcast::kernels
