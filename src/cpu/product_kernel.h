#pragma once

#include "runtime/kernel.h"

namespace narrowcast::cpu {

/// Packs the weights of a FusedProduct, and returns the kernel that runs it.
runtime::Kernel product_kernel(const ir::Module& module, const ir::Node& node);

}  // namespace narrowcast::cpu
