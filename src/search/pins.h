#pragma once

#include "ir/module.h"
#include "narrowcast/conversion.h"

// The nodes that the user keeps wide, by Request::keep.
namespace narrowcast::search {

bool is_pinned(const ir::Module& module, const ir::Node& node, const Request& request);

/// Fails unless each of `patterns` matches a node.
void check_patterns(const ir::Module& module, const std::vector<std::string>& patterns);

}  // namespace narrowcast::search
