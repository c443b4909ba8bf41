#pragma once

#include "harness/batch.h"
#include "runtime/program.h"

namespace narrowcast::harness {

/// Makes the program that is on trial.
using Compiler = FunctionRef<std::unique_ptr<runtime::Program>(ir::Module)>;

KernelResult judge(const Problem& problem, Compiler compile, ThreadPool& pool);

}  // namespace narrowcast::harness
