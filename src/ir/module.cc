#include "ir/module.h"

namespace narrowcast::ir {

ValueId Module::add(Value value) {
  values.push_back(std::move(value));
  return static_cast<ValueId>(values.size() - 1);
}

ValueId Module::add_constant(Tensor tensor, std::string name) {
  const Type type{tensor.dtype(), tensor.shape()};
  return add({std::move(name), type, std::move(tensor)});
}

std::optional<int64_t> Module::rank(ValueId id) const {
  const std::optional<Shape>& known = shape(id);
  return known ? std::optional(known->size()) : std::nullopt;
}

const Tensor* Module::constant(ValueId id) const {
  return id != kAbsent && values[id].constant ? &values[id].constant : nullptr;
}

void for_each_node(const Graph& graph, FunctionRef<void(const Node&)> visit) {
  for (const Node& node : graph.nodes) {
    visit(node);
    for (const Graph& body : node.bodies) for_each_node(body, visit);
  }
}

void for_each_use(const Node& node, FunctionRef<void(ValueId)> visit) {
  for (const ValueId input : node.inputs) {
    if (input != kAbsent) visit(input);
  }
  for (const Graph& body : node.bodies) {
    for (const Node& inner : body.nodes) for_each_use(inner, visit);
    for (const ValueId output : body.outputs) visit(output);
  }
}

std::vector<int> count_uses(const Module& module) {
  std::vector<int> uses(module.values.size());
  for (const Node& node : module.graph.nodes) for_each_use(node, [&](ValueId id) { ++uses[id]; });
  for (const ValueId output : module.graph.outputs) ++uses[output];
  return uses;
}

std::vector<const Node*> find_producers(const Module& module) {
  std::vector<const Node*> producers(module.values.size());
  for_each_node(module.graph, [&](const Node& node) {
    for (const ValueId output : node.outputs) {
      if (output != kAbsent) producers[output] = &node;
    }
  });
  return producers;
}

}  // namespace narrowcast::ir
