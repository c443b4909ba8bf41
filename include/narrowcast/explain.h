#pragma once

#include "narrowcast/convert.h"

namespace narrowcast {

struct Explanation {
  Verdict verdict;
  /// The narrowest format in the model: "fp16", "bf16", "int16", "int8", "fp8", "int4" or "fp32".
  std::string format;
  /// The user's nodes that have float results, in the order in which they run.
  std::vector<NodeFinding> nodes;
  /// Positions in `nodes` of those with a share worth naming, worst first.
  std::vector<size_t> causes;
  /// Those of the conversion that made the model, if that is known.
  std::vector<Repair> repairs;
  std::vector<TradeOff> trade_offs;
  /// The files that it was made from, which a report will not replace.
  std::vector<std::filesystem::path> sources;
  /// Where the nodes were timed.
  Conversion::Machine timed_on;
};

/// Says where the error of `other`, a narrowed `model` from any tool, comes from.
Explanation explain(const Model& model, const Model& other, const Samples& samples,
                    const Judging& judging = {});

/// Says what converting every node to `format`, with no repair, would do.
Explanation explain(const Model& model, Format format, const Samples& samples,
                    Judging judging = {});

/// Explains a conversion's model, with its repairs and its reasons.
Explanation explain(const Model& original, const Conversion& conversion, const Samples& samples,
                    Judging judging = {});

}  // namespace narrowcast
