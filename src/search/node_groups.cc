#include "search/node_groups.h"

#include <fmt/format.h>

#include <set>

#include "ops/registry.h"
#include "quantize/shared_weights.h"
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

// A node's largest weights, or kAbsent.
ir::ValueId main_weights(const ir::Module& module, const Offer& offer) {
  const auto largest = std::ranges::max_element(
      offer.weights, {}, [&](ir::ValueId id) { return module.constant(id)->size(); });
  return largest == offer.weights.end() ? ir::kAbsent : *largest;
}

void rule_out(Offer& offer, const std::string& reason, FunctionRef<bool(const Recipe&)> is_unfit) {
  if (std::erase_if(offer.recipes, is_unfit) > 0) offer.obstacle = reason;
}

// Codes that came with the model may have been trained, so they are replaced only by fewer bits.
void heed_storage(Member& member, DType stored, bool has_quantized_input) {
  const Encoding encoding = per_channel(stored, stored_bits(stored));
  const size_t count = member.offer.recipes.size();
  std::erase_if(member.offer.recipes, [&](const Recipe& recipe) {
    const bool multiplies_faster = is_float(stored) && recipe.multiplies_narrow();
    return !multiplies_faster && !recipe.output.is_half() &&
           recipe.weights.bytes() >= encoding.bytes();
  });
  if (!is_float(stored)) {
    member.given = {has_quantized_input ? kStaticUint8 : kFp32, encoding};
    if (count > 0 && member.offer.recipes.empty())
      member.offer.obstacle = fmt::format("its weights are {} already", format_name(stored));
  }
}

// The results of DequantizeLinear, also once they have been moved.
std::set<ir::ValueId> find_dequantized(const ir::Module& module) {
  std::set<ir::ValueId> found;
  ir::for_each_node(module.graph, [&](const ir::Node& node) {
    const bool moves = ops::definition(node.op).role == ops::Role::kMovement;
    if (node.op == ir::Op::DequantizeLinear || (moves && found.contains(node.inputs[0])))
      found.insert(analysis::key_of(node));
  });
  return found;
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
           return !own.multiplies_narrow() &&
                  format_name(own.weights.dtype) == format_name(recipe.weights.dtype) &&
                  own.weights.per == recipe.weights.per && own.weights.bits >= recipe.weights.bits;
         });
}

// First come the candidates under which all members read one copy of their weights, which is fitted
// to all their inputs. If some cannot transform theirs, as a table cannot, that takes a second
// copy. Two in 8 bits are still half the size of fp32.
std::vector<Recipe> shared_candidates(const std::vector<Member>& members) {
  std::vector<Recipe> one_copy;
  std::vector<Recipe> two_copies;
  for (const Member& member : members) {
    for (const Recipe& recipe : member.offer.recipes) {
      const bool transforms = recipe.transforms.changes_weights();
      const bool serves_all = std::ranges::all_of(members, [&](const Member& reader) {
        return transforms ? offers(reader, recipe) : can_read(reader, recipe);
      });
      std::vector<Recipe>& kind = serves_all ? one_copy : two_copies;
      if ((serves_all || transforms) && std::ranges::count(kind, recipe) == 0)
        kind.push_back(recipe);
    }
  }
  std::ranges::stable_sort(one_copy, std::greater{}, &Recipe::multiplies_narrow);
  one_copy.insert(one_copy.end(), two_copies.begin(), two_copies.end());
  return one_copy;
}

// `readers` is how often the module reads the weights, in any way.
void share_weights(NodeGroup& group, size_t readers) {
  const auto stays_wide = [](const Member& member) { return member.offer.recipes.empty(); };
  if (readers == group.members.size() && std::ranges::none_of(group.members, stays_wide)) {
    if (readers > 1) group.candidates = shared_candidates(group.members);
    return;
  }
  group.candidates.clear();
  for (Member& member : group.members) {
    if (!stays_wide(member)) member.offer.obstacle = "its weights are needed wide elsewhere";
  }
}

}  // namespace

Recipe NodeGroup::recipe_of(const Member& member, size_t candidate) const {
  if (candidate >= candidates.size()) return member.offer.fallback;
  const Recipe& recipe = candidates[candidate];
  if (offers(member, recipe)) return recipe;
  if (recipe.transforms.changes_weights()) return member.offer.recipes.back().plain();
  return {.weights = recipe.weights, .rounding = recipe.rounding};
}

Recipe NodeGroup::outcome_of(const Member& member, size_t candidate) const {
  Recipe recipe = recipe_of(member, candidate);
  if (recipe.weights.is_wide()) recipe.weights = member.given.weights;
  if (recipe.activations.is_wide()) recipe.activations = member.given.activations;
  return recipe;
}

double NodeGroup::bytes_per_weight(size_t candidate) const {
  std::set<std::pair<Encoding, bool>> copies;
  for (const Member& member : members) {
    const Recipe recipe = recipe_of(member, candidate);
    copies.emplace(recipe.weights, recipe.transforms.changes_weights());
  }
  double bytes = 0;
  for (const auto& [encoding, is_transformed] : copies)
    bytes += encoding.is_wide() ? stored_bits(stored) / 8.0 : encoding.bytes();
  return bytes;
}

std::vector<NodeGroup> find_groups(const CalibratedModule& model, const passes::StoredTypes& stored,
                                   const Target& target, const Request& request) {
  const ir::Module& module = model.module;
  const Obstacles obstacles(model, target.half_arithmetic());
  const quantize::SharedWeights shared(module, model.calibration);
  const std::set<ir::ValueId> dequantized = find_dequantized(module);
  std::vector<NodeGroup> groups;
  std::map<const void*, size_t> by_storage;
  ir::for_each_node(module.graph, [&](const ir::Node& node) {
    std::optional<Offer> offer = target.recipes(model, node);
    if (!offer) return;
    Member member = member_for(module, node, std::move(*offer), obstacles, request);
    NodeGroup own;
    size_t index = groups.size();
    if (const ir::ValueId id = main_weights(module, member.offer); id != ir::kAbsent) {
      own.stored = stored.contains(id) ? stored.at(id) : module.dtype(id);
      heed_storage(member, own.stored, dequantized.contains(node.inputs[0]));
      if (const Tensor& weights = *module.constant(id); weights.size() >= quantize::kFewestShared)
        index = by_storage.try_emplace(weights.data(), index).first->second;
    }
    if (shared.reads_crosswise(node)) {
      rule_out(member.offer, "it reads the transpose of weights that are stored once",
               [](const Recipe& recipe) { return recipe.activations.is_quantized(); });
    }
    own.candidates = member.offer.recipes;
    for (const ir::ValueId id : member.offer.weights)
      own.weights += static_cast<double>(module.constant(id)->size());
    if (index == groups.size()) groups.push_back(std::move(own));
    groups[index].members.push_back(std::move(member));
  });

  std::map<const void*, size_t> readers;
  const std::vector<int> uses = ir::count_uses(module);
  for (size_t id = 0; id < uses.size(); ++id) {
    readers[module.values[id].constant.data()] += uses[id];
  }
  for (const auto& [storage, index] : by_storage) share_weights(groups[index], readers[storage]);
  for (NodeGroup& group : groups) {
    const bool is_measured = std::ranges::any_of(group.members, [&](const Member& member) {
      return model.calibration[analysis::key_of(*member.node)].reached;
    });
    if (!is_measured) group.candidates.clear();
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
