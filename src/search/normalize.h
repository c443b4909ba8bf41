#pragma once

#include "narrowcast/conversion.h"
#include "passes/computed_weights.h"
#include "search/target.h"

// Brings the many ways in which files hold weights to one: a constant that a node reads.
namespace narrowcast::search {

/// The same model, with its constants folded and each of its weights stored once. It is the file
/// that the search starts from, and what a node keeps if it is not narrowed.
ir::Module normalize(ir::Module module, const Target& target, const Request& request);

/// Whether normalising `original` has stored floats as the codes that they were quantised to in
/// each run, as in an export from quantisation-aware training. That alone is a conversion.
bool has_stored_codes(const ir::Module& original, const ir::Module& normalized);

/// A normalised module as the search sees it: weights that the graph widens are constants, so that
/// they can be narrowed further. Values have the same ids in both.
struct Decoded {
  ir::Module module;
  passes::StoredTypes stored;
};
Decoded decoded(ir::Module normalized, const Target& target, const Request& request);

}  // namespace narrowcast::search
