#pragma once

#include "ir/module.h"

namespace narrowcast::analysis {

/// By value: whether it fades to zero as the model's float inputs do, since no bias or norm lies
/// on its way. A quiet input then makes it small throughout, whatever the samples showed.
std::vector<bool> find_fading_values(const ir::Module& module);

}  // namespace narrowcast::analysis
