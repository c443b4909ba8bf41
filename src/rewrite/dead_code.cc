#include "rewrite/dead_code.h"

#include "ops/registry.h"

namespace narrowcast {
namespace {

// True if the node could make the run unpredictable, so it must run even if nothing reads its
// results.
bool decides_status(const ir::Node& node) {
  if (node.op == ir::Op::Require) return !node.attributes.flag("error");
  if (ops::definition(node.op).has_preconditions) return !node.attributes.flag("proven");
  return std::ranges::any_of(node.bodies, [](const ir::Graph& body) {
    return std::ranges::any_of(body.nodes, decides_status);
  });
}

void sweep(ir::Graph& graph, std::vector<bool>& live) {
  const auto is_live = [&](ir::ValueId id) { return id != ir::kAbsent && live[id]; };
  for (const ir::ValueId output : graph.outputs) live[output] = true;
  // Live nodes close up towards the end, in place.
  auto first_kept = graph.nodes.end();
  for (auto next = graph.nodes.end(); next != graph.nodes.begin();) {
    ir::Node& node = *--next;
    if (std::ranges::none_of(node.outputs, is_live) && !decides_status(node)) continue;
    for (ir::Graph& body : node.bodies) sweep(body, live);
    for (const ir::ValueId input : node.inputs) {
      if (input != ir::kAbsent) live[input] = true;
    }
    if (--first_kept != next) *first_kept = std::move(node);
  }
  graph.nodes.erase(graph.nodes.begin(), first_kept);
}

}  // namespace

void eliminate_dead_code(ir::Module& module) { eliminate_dead_code_around(module, {}); }

void eliminate_dead_code_around(ir::Module& module, const ir::ValueIds& watched) {
  std::vector<bool> live(module.values.size());
  for (const ir::ValueId id : watched) live[id] = true;
  sweep(module.graph, live);
  for (size_t id = 0; id < live.size(); ++id) {
    if (!live[id] && module.values[id].constant) module.values[id].constant.reset();
  }
}

}  // namespace narrowcast
