#include "rewrite/expand.h"

#include <fmt/format.h>

#include "ops/expansion.h"
#include "ops/registry.h"
#include "ops/require.h"

namespace narrowcast {
namespace {

void name_part(Module& module, Node& part, const std::string& name) {
  if (name.empty()) return;
  if (part.name.empty()) part.name = name;
  for (const ValueId output : part.outputs) {
    if (output == kAbsent || !module.values[output].name.empty()) continue;
    module.values[output].name = fmt::format("{}/{}_{}", name, name_of(part.op), output);
  }
}

}  // namespace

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

bool expand_into_onnx(Module& module) {
  std::map<std::string, std::string> names;  // By origin.
  ir::for_each_node(module.graph, [&](const Node& node) {
    if (is_onnx(node.op)) return;
    const bool by_result = node.name.empty() && node.output() != kAbsent;
    names[node.origin] = by_result ? module.values[node.output()].name : node.name;
  });
  if (names.empty()) return false;
  // Before opset 13, Softmax's axis and negative axes meant other things.
  module.opset = std::max<int64_t>(module.opset, 13);
  expand(module, [](const Node& node) { return is_onnx(node.op); });
  Rewriter::apply(module, [&](Rewriter& rw, Node& node) {
    if (node.op == Op::Require) {
      rw.define(node.output(), ops::as_guard(rw, node));
      return true;
    }
    if (const auto name = names.find(node.origin); name != names.end()) {
      name_part(module, node, name->second);
    }
    if (node.op == Op::Maximum) node.op = Op::Max;
    if (node.op == Op::Minimum) node.op = Op::Min;
    return false;
  });
  return true;
}

}  // namespace narrowcast
