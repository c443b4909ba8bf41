#pragma once

#include "ir/module.h"

namespace narrowcast {

/// Removes the nodes and constants that no output depends on.
void eliminate_dead_code(ir::Module& module);

}  // namespace narrowcast
