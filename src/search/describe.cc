#include "search/describe.h"

#include <fmt/format.h>

namespace narrowcast::search {
namespace {

void describe_repairs(const Recipe& recipe, const std::string& tensor,
                      std::vector<Repair>& repairs) {
  const std::pair<bool, const char*> kinds[] = {
      {recipe.transforms.smoothing, "moves its input's outliers into the weights"},
      {recipe.transforms.rotation, "rotates its input and weights, so that no channel stands out"},
      {recipe.rounding == quantize::WeightRounding::kGptq,
       "rounds its weights so that their errors cancel"},
      {recipe.transforms.clipping, "clips its input's rare extremes"},
      {recipe.transforms.bias_correction, "corrects its bias for the weights' rounding"},
  };
  for (const auto& [is_made, description] : kinds) {
    if (is_made) repairs.push_back({tensor, description});
  }
}

// Of two that take the same room, int16 is named: it is there for its arithmetic.
bool is_narrower(const Encoding& a, const Encoding& b) {
  const auto order = [](const Encoding& e) {
    return std::tuple(e.bytes(), e.dtype != DType::kI16 && e.dtype != DType::kU16, e.is_integer());
  };
  return order(a) < order(b);
}

// That by which a recipe is known. An NPU's int16 has 8-bit weights.
Encoding naming_encoding(const Recipe& recipe) {
  if (recipe.activations.dtype == DType::kU16 && recipe.weights.bits == 8)
    return recipe.activations;
  return std::min(recipe.weights, recipe.activations, is_narrower);
}

}  // namespace

void describe(SearchSpace& space, const Plan& plan, const Plan& searched, const Request& request,
              Narrowing& narrowing) {
  double weights = 0;
  Encoding narrowest;
  for (size_t index = 0; index < plan.size(); ++index) {
    const NodeGroup& group = space.groups()[index];
    weights += group.weights;
    if (!group.outcome_of(group.members[0], plan[index]).weights.is_wide())
      narrowing.weight_share += group.weights;
    for (const NodeGroup::Member& member : group.members) {
      const ir::Node& node = *member.node;
      const Recipe recipe = group.outcome_of(member, plan[index]);
      const std::string& tensor = space.module().values[analysis::key_of(node)].name;
      const double share =
          space.statistics(node).multiply_adds / std::max(space.multiply_adds(), 1.0);
      narrowest = std::min(narrowest, naming_encoding(recipe), is_narrower);
      // A value that a repair has changed has no name.
      describe_repairs(recipe, tensor.empty() ? node.name : tensor, narrowing.repairs);
      if (recipe.activations.is_integer() && !recipe.activations.dynamic)
        narrowing.clipping_nodes.push_back(node.name.empty() ? tensor : node.name);
      std::string reason = member.offer.obstacle;
      const Recipe best = group.outcome_of(member, 0);
      if (reason.empty() && (recipe.multiplies_narrow() != best.multiplies_narrow() ||
                             recipe.is_wide() != best.is_wide())) {
        reason = plan[index] == searched[index] ? "the budget needs it" : "its neighbours are wide";
      } else if (reason.empty() && recipe.is_wide() && request.to == Format::kAuto) {
        reason = "narrowing it gains nothing here";
      }
      if (recipe.multiplies_narrow()) {
        narrowing.narrow_share += share;
      } else if (!reason.empty()) {
        narrowing.wide_nodes.push_back({tensor, node.name.empty() ? tensor : node.name,
                                        std::string(name_of(node.op)), reason, !recipe.is_wide(),
                                        share});
      }
    }
  }
  narrowing.format = format_name(narrowest.dtype);
  narrowing.weight_share /= std::max(weights, 1.0);
}

std::string reason_for_nothing(SearchSpace& space, const Request& request, double budget) {
  const std::vector<NodeGroup>& groups = space.groups();
  const std::string failure = fmt::format("no node can be narrowed to {}", name_of(request.to));
  if (most_candidates(groups) > 0) {
    const Measurement narrowest = space.measure(uniform_plan(groups, 0));
    const bool wants_samples = narrowest.error <= budget && narrowest.upper_bound > budget;
    return fmt::format(
        "{} within {:g}%{}", failure, 100 * budget,
        wants_samples
            ? fmt::format(" on the evidence of these samples; {} more may show that some can",
                          space.split().more_samples())
            : "");
  }
  for (const NodeGroup& group : groups) {
    const NodeGroup::Member& member = group.members[0];
    if (member.offer.obstacle.empty()) continue;
    return fmt::format("{}; the first is {}, and {}", failure, member.node->origin,
                       member.offer.obstacle);
  }
  return failure + ": the model has no wider weights or arithmetic that it applies to";
}

}  // namespace narrowcast::search
