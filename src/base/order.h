#pragma once

#include <string>
#include <vector>

#include "base/function_ref.h"

namespace narrowcast {

/// A topological order, where `needs[i]` lists the nodes that must precede node i. Ties go to the
/// lower index. Fails on a cycle.
std::vector<int> dependency_order(const std::vector<std::vector<int>>& needs,
                                  FunctionRef<std::string(int)> describe);

}  // namespace narrowcast
