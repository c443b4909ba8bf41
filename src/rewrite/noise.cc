#include "rewrite/noise.h"

#include "ops/random.h"

namespace narrowcast {
namespace {

void pass_iterations(ir::Graph& graph, const ir::ValueIds& iterations) {
  for (ir::Node& node : graph.nodes) {
    if (ops::draws_noise(node.op)) {
      node.inputs.insert(node.inputs.end(), iterations.begin(), iterations.end());
    }
    for (ir::Graph& body : node.bodies) {
      ir::ValueIds inner = iterations;
      if (node.op == ir::Op::Loop) inner.push_back(body.inputs[0]);
      pass_iterations(body, inner);
    }
  }
}

}  // namespace

void vary_noise_in_loops(ir::Module& module) { pass_iterations(module.graph, {}); }

}  // namespace narrowcast
