#pragma once

#include "runtime/kernel.h"

namespace narrowcast::cpu {

/// AveragePool of fp32, and MaxPool of fp32 or uint8 without its indices.
void pool_kernel(const runtime::Call& call);

}  // namespace narrowcast::cpu
