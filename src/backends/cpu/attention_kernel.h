#pragma once

#include <vector>

#include "kernels/attention.h"
#include "runtime/kernel.h"

namespace narrowcast::cpu {

/// The plan of a FusedAttention, without pointers. The node takes queries, keys and values, and
/// then one operand for each step, which is absent where the step has none.
using AttentionPlan = std::vector<kernels::ScoreStep>;

runtime::Kernel attention_kernel(const ir::Node& node);

}  // namespace narrowcast::cpu
