#pragma once

#include "ir/module.h"

namespace narrowcast::search {

/// An output that is a class or a yes or no, with the scores that it was decided from. Those show
/// how likely a wrong decision is, long before one occurs.
struct Decision {
  size_t output = 0;
  ir::ValueId scores = ir::kAbsent;
  /// What each score is compared with. Absent where the largest of a row is chosen.
  std::optional<double> level;
};

std::vector<Decision> find_decisions(const ir::Module& module);

/// `module` with the decisions' scores as further outputs, unless it has lost any of them.
ir::Module with_scores(ir::Module module, const std::vector<Decision>& decisions);

}  // namespace narrowcast::search
