#pragma once

#include "runtime/backend.h"

namespace narrowcast::runtime {

/// Backend::time_nodes, for a program that reports its steps to an Observer.
NodeSeconds time_nodes(const Program& program, std::span<const Tensor> inputs, ThreadPool& pool);

}  // namespace narrowcast::runtime
