#pragma once

#include "ir/module.h"

namespace narrowcast::passes {

using ConstantFilter = FunctionRef<bool(const Tensor&)>;

/// Makes the `wanted` constants that are equal, or each other's transpose, views of one storage.
/// Returns for each value the first that equals it.
ir::ValueIds share_equal_constants(ir::Module& module, ConstantFilter wanted);

/// The same, and nodes then read only the first of those that are equal.
void merge_equal_constants(ir::Module& module, ConstantFilter wanted);

}  // namespace narrowcast::passes
