#pragma once

#include "ir/module.h"
#include "narrowcast/conversion.h"

namespace narrowcast::targets {

/// The engines that are known not to load a module for the way in which it is narrowed, each with
/// the first cause.
std::vector<Refusal> find_refusals(const ir::Module& module);

}  // namespace narrowcast::targets
