#pragma once

#include "kernels/chain.h"

// The loops of a chain's instructions.
namespace narrowcast::kernels {

/// A block of elements. A step of zero repeats its first vector.
struct Slot {
  const void* data;
  int64_t step;
};

/// The longest vector of any instruction set, in elements of fp32.
inline constexpr int64_t kMostLanes = 16;

struct ChainStep {
  void (*run)(const Slot* operands, void* to, int64_t count, const Chain& chain);
  /// How many operands it has, and from which of them on it understands a step of zero.
  int operands;
  int first_stepped;
};

/// In the instruction set in use.
ChainStep step_for(const Chain::Instruction& instruction);

}  // namespace narrowcast::kernels
