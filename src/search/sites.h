#pragma once

#include "search/search.h"
#include "search/target.h"

namespace narrowcast::search {

/// Nodes that take one decision together: a single node, or all that read the same weights, which
/// can then be stored once.
struct Site {
  struct Member {
    const ir::Node* node;
    Options options;
  };

  std::vector<Member> members;
  /// The rungs of its ladder.
  std::vector<Form> forms;
  /// How many weights it would narrow.
  double weights = 0;

  /// What `member` does on `rung`, which may be one past the last.
  Form form_of(const Member& member, size_t rung) const;
  /// On a rung with a repair, each member has its own copy of the weights.
  double bytes_for_each_weight(size_t rung) const;
};

/// The sites of a module, without the forms that `request` rules out. Nodes whose results are
/// `size_deciders` have none.
std::vector<Site> find_sites(const ir::Module& module, const Target& target, const Request& request,
                             const std::vector<bool>& size_deciders);

Forms forms_of(const std::vector<Site>& sites, const Plan& plan);

/// The plan in which each site that has a rung number `rung` takes it, and the others stay wide.
Plan level(const std::vector<Site>& sites, size_t rung);
size_t level_count(const std::vector<Site>& sites);

bool is_pinned(const ir::Module& module, const ir::Node& node, const Request& request);

/// Fails unless each of `patterns` matches a node.
void check_patterns(const ir::Module& module, const std::vector<std::string>& patterns);

}  // namespace narrowcast::search
