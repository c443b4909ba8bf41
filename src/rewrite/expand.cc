#include "rewrite/expand.h"

#include "ops/expansion.h"
#include "ops/registry.h"

namespace narrowcast {

void expand(Module& module, FunctionRef<bool(const Node&)> keep) {
  const auto rule = [&](Rewriter& rw, Node& node) {
    if (!ops::definition(node.op).expand || keep(node)) return false;
    const ValueIds results = ops::Expansion::of(rw, node);
    for (size_t i = 0; i < results.size(); ++i) {
      if (results.size() == 1) {
        rw.define(node.outputs[i], results[i]);
      } else if (node.outputs[i] != kAbsent) {
        // One result may have been computed from another, so none can be renamed.
        rw.emit({.op = Op::Identity, .inputs = {results[i]}, .outputs = {node.outputs[i]}});
      }
    }
    return true;
  };
  while (Rewriter::apply(module, rule)) {
  }
}

void expand(Module& module) {
  expand(module, [](const Node&) { return false; });
}

void expand_into_onnx(Module& module) {
  bool standard = true;
  ir::for_each_node(module.graph, [&](const Node& node) { standard &= is_onnx(node.op); });
  if (standard) return;
  expand(module, [](const Node& node) { return is_onnx(node.op); });
  Rewriter::apply(module, [](Rewriter&, Node& node) {
    if (node.op == Op::Maximum) node.op = Op::Max;
    if (node.op == Op::Minimum) node.op = Op::Min;
    return false;
  });
}

}  // namespace narrowcast
