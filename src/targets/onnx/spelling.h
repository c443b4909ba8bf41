#pragma once

#include "ir/module.h"
#include "targets/onnx/dialect.h"

namespace narrowcast::targets {

/// Replaces the Quantize and Dequantize that recipes insert with standard operators, chosen so that
/// other engines fuse them and compute them correctly. passes::lift is the inverse.
void spell_in_onnx(ir::Module& module, const Dialect& dialect = {});

}  // namespace narrowcast::targets
