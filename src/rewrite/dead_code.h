#pragma once

#include "ir/module.h"

namespace narrowcast {

/// Removes the nodes and constants that no output depends on.
void eliminate_dead_code(ir::Module& module);

/// The same, but `watched` values count as outputs.
void eliminate_dead_code_around(ir::Module& module, const ir::ValueIds& watched);

}  // namespace narrowcast
