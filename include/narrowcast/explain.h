#pragma once

#include "narrowcast/findings.h"
#include "narrowcast/verify.h"

namespace narrowcast {

struct Explanation {
  Verdict verdict;
  /// The narrowest format in the model: "fp16", "bf16", "int8", "fp8", "int4" or "fp32".
  std::string format;
  /// The user's nodes that have float results, in the order in which they run.
  std::vector<NodeFinding> nodes;
  /// Positions in `nodes` of those with a share worth naming, worst first.
  std::vector<size_t> causes;
  /// Those of the conversion that made the model, if that is known.
  std::vector<Repair> repairs;
};

}  // namespace narrowcast
