#pragma once

#include <span>

#include "rewrite/rewriter.h"

namespace narrowcast::cpu {

/// A node of a chain, with the slots of its first and its last operand.
struct Link {
  const Node& node;
  size_t first;
  size_t second;
};

/// Gathers the elementwise nodes that `joins` accepts into FusedChain nodes, whose plans
/// `make_plan` makes.
void fuse_groups(Module& module, FunctionRef<bool(const Node&)> joins,
                 FunctionRef<std::any(std::span<const Link>)> make_plan);

}  // namespace narrowcast::cpu
