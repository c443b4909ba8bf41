#pragma once

#include "runtime/kernel.h"

namespace narrowcast::cpu {

/// The kernel of an fp32 ConvTranspose, or null unless its weights are constant.
runtime::Kernel transposed_convolution(const ir::Module& module, const ir::Node& node);

}  // namespace narrowcast::cpu
