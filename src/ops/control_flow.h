#pragma once

#include "ir/module.h"

namespace narrowcast::ops {

/// The result types of an If or a Loop whose bodies are typed. Fails if they do not fit the node.
std::vector<ir::Type> control_flow_types(const ir::Module& module, const ir::Node& node);

}  // namespace narrowcast::ops
