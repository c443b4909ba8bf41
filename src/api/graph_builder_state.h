#pragma once

#include "narrowcast/graph_builder.h"
#include "ops/expansion.h"

namespace narrowcast {

struct GraphBuilder::State : std::enable_shared_from_this<State> {
  ir::Module module;
  ops::Builder builder{module};

  /// kAbsent for a value that is left out. Fails for one of another builder.
  ir::ValueId id_of(const Value& value) const;
  Value value_of(ir::ValueId id) const;
  /// The value of `formula(x)`, whose nodes and messages are named after `operation`.
  Value derive(const std::string& operation, const Value& x,
               FunctionRef<ops::Term(ops::Term)> formula);
};

}  // namespace narrowcast
