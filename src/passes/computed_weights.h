#pragma once

#include <map>

#include "ir/module.h"

// Weights that the graph computes from constants. Where fold_constants weighs one node at a time,
// these weigh the whole computation, whatever its operators and however large its middle.
// `pinned` nodes stay, and so do those that read their results.
namespace narrowcast::passes {

/// Stores the results that take no more room than the constants that they come from, as with weight
/// norm or a low-rank update. Codes stay codes.
void fold_computed_weights(ir::Module& module, FunctionRef<bool(const ir::Node&)> pinned);

/// By value: the type in which the file holds it.
using StoredTypes = std::map<ir::ValueId, DType>;

/// Makes constants of the weights that the graph widens, from codes or from a narrower float, for
/// its products and tables. It adds no value, and the others keep their ids.
StoredTypes decode_weights(ir::Module& module, FunctionRef<bool(const ir::Node&)> pinned);

}  // namespace narrowcast::passes
