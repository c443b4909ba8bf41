#pragma once

#include "runtime/kernel.h"

namespace narrowcast::cpu {

/// For a Resize of fp32. Null if it may give an extrapolation value.
runtime::Kernel resize_kernel(const ir::Node& node);

}  // namespace narrowcast::cpu
