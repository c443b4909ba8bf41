#include "runtime/schedule.h"

#include <map>

#include "base/errors.h"

namespace narrowcast::runtime {

Block schedule(const ir::Module& module, const ir::Graph& graph, KernelFactory make_kernel) {
  Block block{graph.inputs, graph.outputs};
  block.steps.reserve(graph.nodes.size());
  constexpr size_t kAtEnd = SIZE_MAX;
  std::map<ir::ValueId, size_t> last_use;  // Of the values that this graph defines.
  const auto use = [&](ir::ValueId id, size_t step) {
    if (const auto found = last_use.find(id); found != last_use.end()) found->second = step;
  };
  for (const ir::ValueId input : graph.inputs) last_use[input] = kAtEnd;
  for (const ir::Node& node : graph.nodes) {
    const size_t index = block.steps.size();
    Step& step = block.steps.emplace_back();
    step.node = {node.op, node.inputs, node.outputs, node.attributes, {}, node.name, node.origin};
    with_context(node.origin, [&] {
      for (const ir::Graph& body : node.bodies) {
        step.bodies.push_back(schedule(module, body, make_kernel));
      }
      if (node.bodies.empty()) step.kernel = make_kernel(module, node);
    });
    ir::for_each_use(node, [&](ir::ValueId id) { use(id, index); });
    for (const ir::ValueId output : node.outputs) {
      if (output != ir::kAbsent) last_use[output] = index;
    }
  }
  for (const ir::ValueId output : graph.outputs) {
    use(output, kAtEnd);
    const Shape inferred = module.shape(output).value_or(Shape{});
    const Shape known = graph.declared_shape(block.empty_shapes.size()).value_or(inferred);
    std::ranges::replace(block.empty_shapes.emplace_back(known), kDynamic, 0);
  }
  for (const auto& [id, index] : last_use) {
    (index == kAtEnd ? block.released_at_end : block.steps[index].released).push_back(id);
  }
  return block;
}

}  // namespace narrowcast::runtime
