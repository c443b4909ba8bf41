#pragma once

#include "analysis/comparison.h"
#include "analysis/selections.h"
#include "analysis/term.h"

namespace narrowcast::analysis {

/// A result and its reference, whose elements correspond by position.
struct AlignedOutput {
  Tensor got;
  Tensor reference;
  /// Where rows were matched: their axis, and how many of them all have no partner.
  int64_t row_axis = -1;
  Term unmatched;
};

/// Of each selection, keeps the rows that have a partner on the other side, in pairs. Outputs with
/// equally many rows, such as boxes and their scores, are matched together.
std::vector<AlignedOutput> align(Outputs got, Outputs reference, const Selections& selections);

}  // namespace narrowcast::analysis
