#pragma once

#include "ir/module.h"

namespace narrowcast::analysis {

/// By value: whether it may grow without bound as the model's float inputs do. A norm or a
/// saturating function ends that, so a range that the samples set after one suits any input.
std::vector<bool> find_growing_values(const ir::Module& module);

}  // namespace narrowcast::analysis
