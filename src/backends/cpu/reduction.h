#pragma once

#include <optional>

#include "kernels/reduce.h"
#include "runtime/kernel.h"

namespace narrowcast::cpu {

/// The plan of a FusedReduction, which has the attributes of its Reduce node. It takes the source
/// in any type, the axes, and the other operands of its post-ops.
struct ReductionPlan {
  static constexpr size_t kFirstPostOperand = 2;

  kernels::Reduction reduction;
  std::optional<kernels::Chain> post_ops;
  /// Which of the chain's operands is the reduction's result.
  size_t result_slot = 0;
};

runtime::Kernel reduction_kernel(const ir::Module& module, const ir::Node& node);

}  // namespace narrowcast::cpu
