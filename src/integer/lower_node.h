#pragma once

#include "integer/value_map.h"

// Each defines the result of one node, and adds the layers that it takes.
namespace narrowcast::integer {

void lower_elementwise(ValueMap& values, const Node& node);

/// For any other node without a body.
void lower_operator(ValueMap& values, const Node& node);

}  // namespace narrowcast::integer
