#pragma once

#include "ir/module.h"

namespace narrowcast::passes {

/// Stops carrying the values that a Loop hands on unchanged, so that its body reads them from
/// outside. Weights that were carried are then constants to the nodes that read them.
void hoist_loop_invariants(ir::Module& module);

}  // namespace narrowcast::passes
