#pragma once

#include <map>
#include <optional>

#include "runtime/program.h"

namespace narrowcast::runtime {

/// Seconds, by the `origin` of a node. Whatever was added to a node or fused into it counts too.
using NodeSeconds = std::map<std::string, double>;

/// An engine that runs modules. This is all that the search knows of one.
class Backend {
 public:
  virtual ~Backend() = default;

  /// The module as this engine really runs it.
  virtual std::unique_ptr<Program> compile(ir::Module module) const = 0;

  /// A quick simulation of strict mode: it rounds after every node, but its sums need not be exact.
  virtual std::unique_ptr<Program> simulate_strict(ir::Module module) const = 0;

  /// Each node's best time in a few runs. Absent if this engine cannot time single nodes.
  virtual std::optional<NodeSeconds> time_nodes(const ir::Module& /*module*/,
                                                std::span<const Tensor> /*inputs*/,
                                                ThreadPool& /*pool*/) const {
    return std::nullopt;
  }
};

}  // namespace narrowcast::runtime
