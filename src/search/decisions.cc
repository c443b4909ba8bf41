#include "search/decisions.h"

#include <fmt/format.h>

#include <array>

#include "analysis/calibration.h"
#include "ops/registry.h"

namespace narrowcast::search {
namespace {

// The only operand that is not a constant, if there is just one.
ir::ValueId sole_variable(const ir::Module& module, const ir::Node& node) {
  ir::ValueIds variables = node.inputs;
  std::erase_if(variables,
                [&](ir::ValueId id) { return id == ir::kAbsent || module.constant(id); });
  return variables.size() == 1 ? variables[0] : ir::kAbsent;
}

std::optional<Decision> decision_made_by(const ir::Module& module, const ir::Node& node,
                                         ir::ValueId scores) {
  using enum ir::Op;
  if (node.op == ArgMax) {
    const int64_t axis = node.attributes.integer("axis", 0);
    if (axis == -1 || module.rank(scores) == axis + 1) return Decision{.scores = scores};
  } else if (node.op == Greater || node.op == GreaterOrEqual || node.op == Less ||
             node.op == LessOrEqual) {
    const Tensor* level = module.constant(node.inputs[node.inputs[0] == scores ? 1 : 0]);
    if (level && level->size() == 1)
      return Decision{.scores = scores, .level = level->to_vector<double>()[0]};
  }
  return std::nullopt;
}

}  // namespace

Decisions find_decisions(const ir::Module& module) {
  const std::vector<const ir::Node*> producers = ir::find_producers(module);
  const std::vector<int> uses = ir::count_uses(module);
  std::vector<Decision> decisions;
  ir::ValueIds labelled;
  for (size_t output = 0; output < module.outputs.size(); ++output) {
    bool feeds_only_output = true;
    // Back through casts, changes of shape, and a look-up of the class's label.
    for (const ir::Node* node = producers[module.graph.outputs[output]]; node;) {
      const ir::ValueId operand = sole_variable(module, *node);
      if (operand == ir::kAbsent || ops::definition(node->op).role == ops::Role::kShape) break;
      feeds_only_output &= uses[analysis::key_of(*node)] == 1;
      if (is_float(module.dtype(operand))) {
        if (auto decision = decision_made_by(module, *node, operand)) {
          decision->output = output;
          if (producers[operand]) decisions.push_back(*decision);
          if (producers[operand] && feeds_only_output) labelled.push_back(operand);
        }
        if (ops::definition(node->op).role != ops::Role::kMovement) break;
      }
      node = producers[operand];
    }
  }
  return {decisions, find_thresholds(module, module.outputs.size() + decisions.size(), labelled)};
}

ir::Module with_scores(ir::Module module, const Decisions& decisions) {
  std::array<ir::ValueIds, 2> lists;
  for (const Decision& decision : decisions.of_outputs) lists[0].push_back(decision.scores);
  for (const Threshold& threshold : decisions.thresholds) {
    lists[1].push_back(threshold.scores);
    if (threshold.computed_level != ir::kAbsent) lists[1].push_back(threshold.computed_level);
  }
  const std::vector<const ir::Node*> producers = ir::find_producers(module);
  const auto exists = [&](ir::ValueId id) {
    return producers[id] || std::ranges::count(module.graph.inputs, id) > 0;
  };
  for (const ir::ValueIds& list : lists) {
    if (!std::ranges::all_of(list, exists)) break;
    for (const ir::ValueId id : list) {
      module.graph.outputs.push_back(id);
      module.outputs.push_back({fmt::format("scores {} of a decision", module.outputs.size()),
                                module.dtype(id), module.shape(id)});
    }
  }
  return module;
}

}  // namespace narrowcast::search
