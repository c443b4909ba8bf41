#pragma once

#include <string>
#include <vector>

#include "base/function_ref.h"

namespace narrowcast {

/// The numbers of the nodes, each after those that it `needs`, and otherwise in ascending order.
/// Fails on a cycle.
std::vector<int> dependency_order(const std::vector<std::vector<int>>& needs,
                                  FunctionRef<std::string(int)> describe);

}  // namespace narrowcast
