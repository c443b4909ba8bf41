#pragma once

#include "kernels/recurrence.h"
#include "runtime/kernel.h"

namespace narrowcast::cpu {

/// The plan of a FusedRecurrence, which has the operands, results and attributes of a Recurrence.
struct RecurrencePlan {
  kernels::Cell cell;
  /// The weights as they are stored, and a scale for each column, if they were found behind their
  /// operand. It is then absent.
  Tensor weights;
  std::vector<float> scales;
};

runtime::Kernel recurrence_kernel(const ir::Module& module, const ir::Node& node);

}  // namespace narrowcast::cpu
