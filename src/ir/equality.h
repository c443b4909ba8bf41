#pragma once

#include "ir/module.h"

namespace narrowcast::ir {

/// True if both declare the same inputs and compute their outputs with the same nodes in the same
/// order. Inner names are ignored, and constants are compared by value.
bool equivalent(const Module& first, const Module& second);

}  // namespace narrowcast::ir
