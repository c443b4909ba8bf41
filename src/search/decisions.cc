#include "search/decisions.h"

#include <fmt/format.h>

#include "ops/registry.h"

namespace narrowcast::search {
namespace {

std::vector<const ir::Node*> top_level_producers(const ir::Module& module) {
  std::vector<const ir::Node*> producers(module.values.size());
  for (const ir::Node& node : module.graph.nodes) {
    for (const ir::ValueId output : node.outputs) {
      if (output != ir::kAbsent) producers[output] = &node;
    }
  }
  return producers;
}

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

std::vector<Decision> find_decisions(const ir::Module& module) {
  const std::vector<const ir::Node*> producers = top_level_producers(module);
  std::vector<Decision> decisions;
  for (size_t output = 0; output < module.outputs.size(); ++output) {
    // Back through casts, changes of shape, and a look-up of the class's label.
    for (const ir::Node* node = producers[module.graph.outputs[output]]; node;) {
      const ir::ValueId operand = sole_variable(module, *node);
      if (operand == ir::kAbsent || ops::definition(node->op).role == ops::Role::kShape) break;
      if (is_float(module.dtype(operand))) {
        if (auto decision = decision_made_by(module, *node, operand)) {
          decision->output = output;
          if (producers[operand]) decisions.push_back(*decision);
        }
        if (ops::definition(node->op).role != ops::Role::kMovement) break;
      }
      node = producers[operand];
    }
  }
  return decisions;
}

ir::Module with_scores(ir::Module module, const std::vector<Decision>& decisions) {
  if (decisions.empty()) return module;
  const std::vector<const ir::Node*> producers = top_level_producers(module);
  if (!std::ranges::all_of(decisions, [&](const Decision& each) { return producers[each.scores]; }))
    return module;
  for (const Decision& decision : decisions) {
    module.graph.outputs.push_back(decision.scores);
    module.outputs.push_back({fmt::format("scores of output {}", decision.output),
                              module.dtype(decision.scores), module.shape(decision.scores)});
  }
  return module;
}

}  // namespace narrowcast::search
