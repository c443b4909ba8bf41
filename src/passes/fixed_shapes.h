#pragma once

#include "ir/module.h"

namespace narrowcast::passes {

/// Gives the module's inputs and outputs these shapes, and computes all that follows from them.
void fix_shapes(ir::Module& module, std::span<const Shape> inputs, std::span<const Shape> outputs);

}  // namespace narrowcast::passes
