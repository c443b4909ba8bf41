#pragma once

#include "narrowcast/graph_builder.h"
#include "ops/builder.h"

namespace narrowcast {

struct GraphBuilder::State : std::enable_shared_from_this<State> {
  ir::Module module;
  ops::Builder builder{module};

  /// kAbsent for a value that is left out. Fails for one of another builder.
  ir::ValueId id_of(const Value& value) const;
  Value value_of(ir::ValueId id) const;
};

}  // namespace narrowcast
