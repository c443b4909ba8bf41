#pragma once

#include "runtime/kernel.h"

namespace narrowcast::cpu {

/// For a gather or a scatter of any kind. Null for a reduction that the kernel does not have.
runtime::Kernel indexing_kernel(const ir::Module& module, const ir::Node& node);

void trilu_kernel(const runtime::Call& call);

}  // namespace narrowcast::cpu
