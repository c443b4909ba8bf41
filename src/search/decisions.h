#pragma once

#include "search/thresholds.h"

namespace narrowcast::search {

/// An output that is a class or a yes or no, with the scores that it was decided from. Those show
/// how likely a wrong decision is, long before one occurs.
struct Decision {
  size_t output = 0;
  ir::ValueId scores = ir::kAbsent;
  /// What each score is compared with. Absent where the largest of a row is chosen.
  std::optional<double> level;
};

struct Decisions {
  std::vector<Decision> of_outputs;
  std::vector<Threshold> thresholds;
};

Decisions find_decisions(const ir::Module& module);

/// `module` with further outputs: the scores of the outputs' decisions, and then those of the
/// thresholds. They end before the first of these two lists of which it has lost any.
ir::Module with_scores(ir::Module module, const Decisions& decisions);

}  // namespace narrowcast::search
