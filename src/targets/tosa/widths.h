#pragma once

#include <variant>

#include "integer/plan.h"
#include "narrowcast/conversion.h"
#include "search/sample_split.h"

// Chooses 8 or 16 bits for each activation of an integer network. Plans are measured as TOSA.
namespace narrowcast::targets {

struct WidthRequest {
  double budget = 0;
  /// By buffer: those that must have 16 bits.
  std::vector<bool> is_pinned;
  /// Whether a device has room for buffers with these codes.
  std::function<bool(const std::vector<integer::Codes>&)> fits;
};

struct FoundPlan {
  integer::Plan plan;
  /// On the held-out samples.
  ModeErrors errors;
  double margin = 1;
};

/// The plan with the fewest wide activations that meets the request, or else why there is none.
/// `network` is lowered from `module`.
std::variant<FoundPlan, std::string> choose_widths(const ir::Module& module,
                                                   const integer::Network& network,
                                                   const integer::Ranges& ranges,
                                                   const search::SampleSplit& split,
                                                   const WidthRequest& request);

}  // namespace narrowcast::targets
