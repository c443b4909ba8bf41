#pragma once

#include "runtime/cost_model.h"
#include "runtime/program.h"

namespace narrowcast::runtime {

/// An engine that runs modules. This is all that the search knows of one.
class Backend {
 public:
  virtual ~Backend() = default;

  /// The module as this engine really runs it.
  virtual std::unique_ptr<Program> compile(ir::Module module) const = 0;

  /// A quick simulation of strict mode: it rounds after every node, but its sums need not be exact.
  virtual std::unique_ptr<Program> simulate_strict(ir::Module module) const = 0;

  /// Null if nothing is known of this engine's speed.
  virtual CostModel cost_model() const { return nullptr; }
};

}  // namespace narrowcast::runtime
