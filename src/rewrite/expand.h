#pragma once

#include "rewrite/rewriter.h"

namespace narrowcast {

/// Replaces each node that has an expansion with it, until only core operators and the nodes that
/// `keep` chooses are left. The nodes' outputs keep their ids.
void expand(Module& module, FunctionRef<bool(const Node&)> keep);
void expand(Module& module);

/// Leaves only operators of ONNX's default domain, by expanding the others. Their parts take their
/// names. False if there were none.
bool expand_into_onnx(Module& module);

}  // namespace narrowcast
