#pragma once

#include "runtime/kernel.h"

namespace narrowcast::runtime {

/// An operator that only makes a view or a strided copy. It rounds nothing, so every back end has
/// the same kernel for it.
struct Movement {
  ir::Op op;
  void (*kernel)(const Call&);
};

std::span<const Movement> movements();

}  // namespace narrowcast::runtime
