#pragma once

#include "integer/network.h"

namespace narrowcast::integer {

/// Elementwise nodes that read only one value, each other and scalars. One table replaces them all.
struct Function {
  ir::ValueId argument = ir::kAbsent;
  /// In running order. The last gives the result.
  std::vector<const ir::Node*> nodes;

  void include(const Function& other);
  /// It computes in FP64, and keeps no reference to `module`.
  Table table(const ir::Module& module) const;
};

/// Whether each element of the node's result comes from that element of its operands.
bool is_elementwise(const ir::Node& node);

}  // namespace narrowcast::integer
