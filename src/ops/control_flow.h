#pragma once

#include "ir/module.h"

namespace narrowcast::ops {

/// What is known of the shape of a tensor that has one of these two.
std::optional<Shape> common_shape(std::optional<Shape> first, const std::optional<Shape>& second);

/// The result types of an If or a Loop whose bodies are typed. Fails if they do not fit the node.
std::vector<ir::Type> control_flow_types(const ir::Module& module, const ir::Node& node);

}  // namespace narrowcast::ops
