#pragma once

#include "analysis/comparison.h"
#include "analysis/selections.h"
#include "analysis/term.h"

namespace narrowcast::analysis {

/// A result and its reference, whose elements correspond by position.
struct AlignedOutput {
  Tensor got;
  Tensor reference;
  /// Where rows were matched: their axis.
  int64_t row_axis = -1;
  /// Of a selection: how many of all its rows have no partner.
  Term unmatched;
};

/// Of each selection, keeps the rows that have a partner on the other side, in pairs. Outputs with
/// equally many rows, such as boxes and their scores, are matched together.
std::vector<AlignedOutput> align(Outputs got, Outputs reference, const Selections& selections);

}  // namespace narrowcast::analysis
