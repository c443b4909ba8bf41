#pragma once

#include <array>
#include <span>

#include "rewrite/rewriter.h"

namespace narrowcast::cpu {

/// A node of a chain, with the slots of its operands. The last is repeated up to three.
struct Link {
  const Node& node;
  std::array<uint8_t, 3> slots;
};

/// Gathers the elementwise nodes that `joins` accepts into FusedChain nodes, whose plans
/// `make_plan` makes.
void fuse_groups(Module& module, FunctionRef<bool(const Node&)> joins,
                 FunctionRef<std::any(std::span<const Link>)> make_plan);

}  // namespace narrowcast::cpu
