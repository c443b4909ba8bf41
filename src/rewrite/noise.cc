#include "rewrite/noise.h"

#include <unordered_map>

#include "ops/random.h"

namespace narrowcast {
namespace {

using ir::Op;

void assign_streams(ir::Module& module, ir::Graph& graph,
                    std::unordered_map<std::string, int>& uses) {
  for (ir::Node& node : graph.nodes) {
    for (ir::Graph& body : node.bodies) assign_streams(module, body, uses);
    const bool is_random =
        ops::draws_noise(node.op) || node.op == Op::Bernoulli || node.op == Op::Multinomial;
    if (!is_random || node.attributes.has("seed") || node.output() == ir::kAbsent) continue;
    // Two bodies may use one name.
    std::string& name = module.values[node.output()].name;
    while (const int earlier = uses[name]++) name += "_" + std::to_string(earlier);
    node.attributes.set(ops::kStream, static_cast<int64_t>(std::hash<std::string>{}(name)));
  }
}

void pass_iterations(ir::Graph& graph, const ir::ValueIds& iterations) {
  for (ir::Node& node : graph.nodes) {
    if (ops::draws_noise(node.op)) {
      node.inputs.insert(node.inputs.end(), iterations.begin(), iterations.end());
    }
    for (ir::Graph& body : node.bodies) {
      ir::ValueIds inner = iterations;
      if (node.op == Op::Loop) inner.push_back(body.inputs[0]);
      pass_iterations(body, inner);
    }
  }
}

}  // namespace

void assign_noise_streams(ir::Module& module) {
  std::unordered_map<std::string, int> uses;
  assign_streams(module, module.graph, uses);
}

void vary_noise_in_loops(ir::Module& module) { pass_iterations(module.graph, {}); }

}  // namespace narrowcast
