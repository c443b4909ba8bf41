#pragma once

#include "runtime/kernel.h"

namespace narrowcast::runtime {

struct Step;

/// A graph made ready to run: a kernel for each node, and the point at which each value dies.
struct Block {
  ir::ValueIds inputs;
  ir::ValueIds outputs;
  /// Each output's shape as far as it is known, with zero for dynamic sizes.
  std::vector<Shape> empty_shapes;
  std::vector<Step> steps;
  /// Values of its own that live until it has returned its outputs.
  ir::ValueIds released_at_end;
};

struct Step {
  /// Without its bodies and its plan.
  ir::Node node;
  Kernel kernel;
  std::vector<Block> bodies;
  /// Values that no later step reads. Their storage goes back to the arena.
  ir::ValueIds released;
};

Block schedule(const ir::Module& module, const ir::Graph& graph, KernelFactory make_kernel);

}  // namespace narrowcast::runtime
