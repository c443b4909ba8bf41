#pragma once

#include "rewrite/rewriter.h"

namespace narrowcast {

/// Replaces each node that has an expansion with it, until only core operators and the nodes that
/// `keep` chooses are left. The nodes' outputs keep their ids.
void expand(Module& module, FunctionRef<bool(const Node&)> keep);
void expand(Module& module);

}  // namespace narrowcast
