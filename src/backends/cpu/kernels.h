#pragma once

#include "runtime/kernel.h"

namespace narrowcast::cpu {

/// The vector kernel for a node of a lowered module. A node that has none gets the reference's
/// kernel, which says so in its Call, for the profile.
runtime::Kernel kernel_for(const ir::Module& module, const ir::Node& node);

}  // namespace narrowcast::cpu
