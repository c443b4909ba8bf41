#pragma once

#include "ir/module.h"

namespace narrowcast::ir {

/// Fails unless each value has a type, is defined once, and is defined before its uses in their
/// graph or one around it.
void verify(const Module& module);

}  // namespace narrowcast::ir
