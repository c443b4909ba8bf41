#include "search/node_groups.h"

#include "search/obstacles.h"
#include "search/pins.h"

namespace narrowcast::search {
namespace {

using Member = NodeGroup::Member;

Member member_for(const ir::Module& module, const ir::Node& node, Offer offer,
                  const Obstacles& obstacles, const Request& request) {
  const auto narrowest = [&] { return offer.recipes.empty() ? offer.fallback : offer.recipes[0]; };
  Recipe naive = narrowest();
  obstacles.apply(node, offer);
  // Any float can be cast, but quantising takes finite values that the samples have shown.
  if (naive.is_quantized()) naive = narrowest();
  if (request.weights_only) std::erase_if(offer.recipes, std::mem_fn(&Recipe::multiplies_narrow));
  if (is_pinned(module, node, request)) {
    offer.recipes.clear();
    offer.obstacle = "it is pinned";
  }
  return {&node, std::move(offer), naive};
}

// The storage of a node's largest weights, if they are large enough for a second copy to matter.
const void* main_weights(const ir::Module& module, const Offer& offer) {
  constexpr int64_t kFewestShared = 1024;
  const Tensor* largest = nullptr;
  for (const ir::ValueId id : offer.weights) {
    if (!largest || module.constant(id)->size() > largest->size()) largest = module.constant(id);
  }
  return largest && largest->size() >= kFewestShared ? largest->data() : nullptr;
}

bool offers(const Member& member, const Recipe& recipe) {
  return std::ranges::any_of(member.offer.recipes, [&](const Recipe& own) {
    return own == recipe || own.plain() == recipe;
  });
}

// Whether a member can do as `recipe` says, or else just read its weights.
bool can_read(const Member& member, const Recipe& recipe) {
  return offers(member, recipe) ||
         std::ranges::any_of(member.offer.recipes, [&](const Recipe& own) {
           return !own.multiplies_narrow() && own.weights.dtype == recipe.weights.dtype &&
                  own.weights.per == recipe.weights.per && own.weights.bits >= recipe.weights.bits;
         });
}

// Shared weights get no GPTQ, without which floats of 8 bits and integers of fewer lose too much.
bool suits_sharing(const Encoding& weights) {
  return weights.is_half() || (weights.is_integer() && weights.bits >= 7);
}

// First come the candidates under which all members read one copy of their weights. Repaired ones
// follow only for a pair of readers that multiply narrow: a repair is fitted to one reader, so the
// other needs a copy of its own, and two 8-bit copies are still half the size of fp32.
std::vector<Recipe> shared_candidates(const std::vector<Member>& members) {
  std::vector<Recipe> plain;
  std::vector<Recipe> repaired;
  const auto add = [](std::vector<Recipe>& to, const Recipe& recipe) {
    if (std::ranges::count(to, recipe) == 0) to.push_back(recipe);
  };
  for (const Member& member : members) {
    for (const Recipe& recipe : member.offer.recipes) {
      if (!suits_sharing(recipe.weights)) continue;
      if (recipe.is_repaired()) add(repaired, recipe);
      const auto reads_it = [&](const Member& reader) { return can_read(reader, recipe.plain()); };
      if (std::ranges::all_of(members, reads_it)) add(plain, recipe.plain());
    }
  }
  std::ranges::stable_sort(plain, std::greater{}, &Recipe::multiplies_narrow);
  if (members.size() == 2 && std::ranges::any_of(plain, &Recipe::multiplies_narrow)) {
    plain.insert(plain.end(), repaired.begin(), repaired.end());
  }
  return plain;
}

}  // namespace

Recipe NodeGroup::recipe_of(const Member& member, size_t candidate) const {
  if (candidate >= candidates.size()) return member.offer.fallback;
  const Recipe& recipe = candidates[candidate];
  if (offers(member, recipe)) return recipe;
  return recipe.is_repaired() ? member.offer.recipes.back() : Recipe{.weights = recipe.weights};
}

double NodeGroup::bytes_per_weight(size_t candidate) const {
  const bool has_copies = candidate < candidates.size() && candidates[candidate].is_repaired();
  double bytes = 0;
  for (const Member& member : std::span(members).first(has_copies ? members.size() : 1)) {
    bytes += recipe_of(member, candidate).weights.bytes();
  }
  return bytes;
}

std::vector<NodeGroup> find_groups(const CalibratedModule& model, const Target& target,
                                   const Request& request) {
  const ir::Module& module = model.module;
  const Obstacles obstacles(model, target.half_arithmetic());
  std::vector<NodeGroup> groups;
  std::map<const void*, size_t> by_weights;
  ir::for_each_node(module.graph, [&](const ir::Node& node) {
    std::optional<Offer> offer = target.recipes(model, node);
    if (!offer) return;
    Member member = member_for(module, node, std::move(*offer), obstacles, request);
    const void* weights = main_weights(module, member.offer);
    const size_t index =
        weights ? by_weights.try_emplace(weights, groups.size()).first->second : groups.size();
    if (index == groups.size()) {
      NodeGroup& group = groups.emplace_back(NodeGroup{.candidates = member.offer.recipes});
      for (const ir::ValueId id : member.offer.weights) {
        group.weights += static_cast<double>(module.constant(id)->size());
      }
    }
    groups[index].members.push_back(std::move(member));
  });

  std::map<const void*, size_t> readers;
  const std::vector<int> uses = ir::count_uses(module);
  for (size_t id = 0; id < uses.size(); ++id) {
    readers[module.values[id].constant.data()] += uses[id];
  }
  const auto stays_wide = [](const Member& member) { return member.offer.recipes.empty(); };
  for (const auto& [weights, index] : by_weights) {
    NodeGroup& group = groups[index];
    if (readers[weights] == group.members.size() &&
        std::ranges::none_of(group.members, stays_wide)) {
      if (group.members.size() > 1) group.candidates = shared_candidates(group.members);
      continue;
    }
    group.candidates.clear();
    for (Member& member : group.members) {
      if (!stays_wide(member)) member.offer.obstacle = "its weights are needed wide elsewhere";
    }
  }
  return groups;
}

Assignments assignments_of(const std::vector<NodeGroup>& groups, const Plan& plan) {
  Assignments assignments;
  for (size_t index = 0; index < groups.size(); ++index) {
    for (const Member& member : groups[index].members) {
      assignments[analysis::key_of(*member.node)] = {groups[index].recipe_of(member, plan[index]),
                                                     member.offer.weights};
    }
  }
  return assignments;
}

Plan uniform_plan(const std::vector<NodeGroup>& groups, size_t candidate) {
  Plan plan(groups.size());
  std::ranges::transform(groups, plan.begin(), [=](const NodeGroup& group) {
    return std::min(candidate, group.candidates.size());
  });
  return plan;
}

size_t most_candidates(const std::vector<NodeGroup>& groups) {
  size_t count = 0;
  for (const NodeGroup& group : groups) count = std::max(count, group.candidates.size());
  return count;
}

}  // namespace narrowcast::search
