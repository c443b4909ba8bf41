#pragma once

#include "base/thread_pool.h"
#include "ir/module.h"
#include "narrowcast/generation.h"
#include "narrowcast/progress.h"

namespace narrowcast::language {

/// By value, and by its channel: what a mean squared error of one in that channel adds to a
/// token's KL divergence. It is half the diagonal of the Fisher information.
using Importance = std::map<ir::ValueId, std::vector<double>>;

/// For `values`, from random gradients on a few of `passages`. `module` has only its logits as
/// outputs.
Importance find_importance(const ir::Module& module, const ir::ValueIds& values,
                           std::span<const Tokens> passages, ThreadPool& pool,
                           const Progress& progress);

}  // namespace narrowcast::language
