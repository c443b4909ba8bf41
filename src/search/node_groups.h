#pragma once

#include "narrowcast/conversion.h"
#include "passes/computed_weights.h"
#include "search/search.h"
#include "search/target.h"

namespace narrowcast::search {

/// Nodes that take one decision together: a single node, or all that read the same weights, which
/// can then be stored once.
struct NodeGroup {
  struct Member {
    const ir::Node* node;
    /// Without the recipes that are unsafe, or that the request rules out.
    Offer offer;
    /// What a converter that heeds no hazard would do.
    Recipe naive;
    /// The operands that the original has quantised already.
    Recipe given;
  };

  std::vector<Member> members;
  std::vector<Recipe> candidates;
  /// How many weights it would narrow.
  double weights = 0;
  /// The type in which the original holds them.
  DType stored = DType::kF32;

  /// What `member` does under a candidate. One past the last gives its fallback.
  Recipe recipe_of(const Member& member, size_t candidate) const;
  /// The same, with what was narrow before.
  Recipe outcome_of(const Member& member, size_t candidate) const;
  /// Transformed weights are a second copy if some member cannot transform its input.
  double bytes_per_weight(size_t candidate) const;
};

std::vector<NodeGroup> find_groups(const CalibratedModule& model, const passes::StoredTypes& stored,
                                   const Target& target, const Request& request);

Assignments assignments_of(const std::vector<NodeGroup>& groups, const Plan& plan);

/// The plan in which each group that has a candidate of this number takes it, and the others fall
/// back.
Plan uniform_plan(const std::vector<NodeGroup>& groups, size_t candidate);
inline Plan widest_plan(const std::vector<NodeGroup>& groups) {
  return uniform_plan(groups, SIZE_MAX);
}
size_t most_candidates(const std::vector<NodeGroup>& groups);

}  // namespace narrowcast::search
