#pragma once

#include "base/thread_pool.h"
#include "ir/module.h"
#include "narrowcast/progress.h"
#include "narrowcast/tosa_conformance.h"

namespace narrowcast::tosa {

/// For each output, what Arm's reference model writes to its "bounds_" file.
std::vector<Tensor> output_bounds(const ir::Module& module, std::span<const Tensor> inputs,
                                  ThreadPool& pool);

/// Holds an implementation's `outputs`, one set for each of `samples`, to the specification's
/// bounds. An output that has no bound is held to `budget`.
Compliance judge_outputs(const ir::Module& module, const Samples& samples, const Samples& outputs,
                         double budget, const Progress& progress, ThreadPool& pool);

}  // namespace narrowcast::tosa
