#pragma once

#include "ir/module.h"

namespace narrowcast::targets {

/// Replaces the Quantize and Dequantize that recipes insert with standard operators, chosen so that
/// other engines fuse them and compute them correctly. passes::lift is the inverse.
void spell_in_onnx(ir::Module& module);

}  // namespace narrowcast::targets
