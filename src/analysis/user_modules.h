#pragma once

#include "ir/module.h"

namespace narrowcast::analysis {

/// The module of the user's program that made `node`, such as "encoder.layer.3.attention", as far
/// as its exporter tells. Empty if it does not.
std::string user_module_of(const ir::Module& module, const ir::Node& node);

}  // namespace narrowcast::analysis
