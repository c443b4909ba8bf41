#pragma once

#include "ir/module.h"

namespace narrowcast::targets {

/// Puts the biases of a spelled module's products where ONNX Runtime and OpenVINO are quickest.
void arrange_biases(ir::Module& module);

}  // namespace narrowcast::targets
