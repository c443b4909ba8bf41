#pragma once

#include <map>

#include "base/thread_pool.h"
#include "ir/module.h"

namespace narrowcast::analysis {

/// The seconds that fast mode takes for `timed` on `inputs`, by the tensor that each node of
/// `original` makes. A node that narrowing added counts towards the user's node that reads it, and
/// nodes that are fused towards one of them. Empty if the run fails.
std::map<std::string, double> time_user_nodes(const ir::Module& original, const ir::Module& timed,
                                              std::span<const Tensor> inputs, ThreadPool& pool);

}  // namespace narrowcast::analysis
