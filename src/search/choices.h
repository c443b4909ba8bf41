#pragma once

#include "ir/module.h"

namespace narrowcast::search {

/// A node that picks the best few scores along an axis, as a router picks experts. Its result
/// jumps where the last score that is picked changes places with the next.
struct Choice {
  int64_t axis = -1;
  /// How many are picked and read. A TopK may pick fewer.
  int64_t most = 1;
  bool picks_largest = true;

  /// By how much the last of the `count` scores that the `reference` picks in each run leads the
  /// runner-up in `scores`. All other elements are zero.
  std::vector<double> leads(const Tensor& scores, const Tensor& reference, int64_t count) const;
};

/// Nothing unless `node`, which is in the main graph, is an ArgMax, ArgMin, Hardmax or TopK.
std::optional<Choice> choice_made_by(const ir::Module& module, const ir::Node& node);

}  // namespace narrowcast::search
