#pragma once

#include "harness/batch.h"
#include "runtime/program.h"

namespace narrowcast::harness {

/// Compiles the module under test.
using Compiler = FunctionRef<std::unique_ptr<runtime::Program>(ir::Module)>;

KernelResult judge(const Problem& problem, Compiler compile, ThreadPool& pool);

}  // namespace narrowcast::harness
