#include "ops/builder.h"

#include <utility>

#include "base/errors.h"
#include "narrowcast/interruption.h"
#include "ops/control_flow.h"
#include "ops/expansion.h"
#include "ops/registry.h"

namespace narrowcast::ops {
namespace {

// Every known shape passes through here, so type rules can compute with sizes and not overflow.
void check_size(const std::optional<Shape>& shape) {
  if (shape) shape->elements();
}

}  // namespace

ValueId Builder::add_input(const Port& port) {
  check_size(port.shape);
  module_.inputs.push_back(port);
  return module_.graph.inputs.emplace_back(module_.add({port.name, {port.dtype, port.shape}}));
}

void Builder::add_output(std::string name, ValueId value) {
  module_.outputs.push_back({std::move(name), module_.dtype(value), module_.shape(value)});
  module_.graph.outputs.push_back(value);
}

ValueId Builder::add(Op op, ValueIds inputs, ir::Attributes attributes) {
  return add({.op = op, .inputs = std::move(inputs), .attributes = std::move(attributes)}, 1)[0];
}

ValueIds Builder::add(ir::Node node, size_t count) {
  node.outputs.resize(count);
  for (ValueId& output : node.outputs) output = module_.add({});
  emit(std::move(node));
  return graph_->nodes.back().outputs;
}

void Builder::emit(ir::Node node) {
  Interruption::check();
  while (!node.inputs.empty() && node.inputs.back() == kAbsent) node.inputs.pop_back();
  while (!node.outputs.empty() && node.outputs.back() == kAbsent) node.outputs.pop_back();
  const std::vector<ir::Type> types = infer(node);
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i] != kAbsent) module_.values[node.outputs[i]].type = types[i];
  }
  if (node.origin.empty()) node.origin = origin_;
  graph_->nodes.push_back(std::move(node));
}

ValueId Builder::constant(Tensor tensor, std::string name) {
  return module_.add_constant(std::move(tensor), std::move(name));
}

ValueId Builder::ints(const ir::Ints& values) {
  return constant(Tensor::of({std::ssize(values)}, values));
}

ValueId Builder::scalar(double value, DType dtype) {
  return constant(Tensor::scalar(value).contiguous(dtype));
}

ValueId Builder::cast(ValueId value, DType dtype) {
  if (module_.dtype(value) == dtype) return value;
  return add(Op::Cast, {value}, {{"to", ir::number_of(element_of(dtype))}});
}

ir::Graph Builder::body(ValueIds inputs, FunctionRef<ValueIds()> build) {
  ir::Graph inner{.inputs = std::move(inputs)};
  ir::Graph* const outer = std::exchange(graph_, &inner);
  const bool was_in_body = std::exchange(in_body_, true);
  const std::string origin = origin_;
  inner.outputs = build();
  graph_ = outer;
  in_body_ = was_in_body;
  origin_ = origin;
  return inner;
}

void Builder::type_loop_inputs(const ir::Node& loop, const ValueIds& body_inputs) {
  const size_t expected = std::max<size_t>(loop.inputs.size(), 2);
  if (body_inputs.size() != expected) {
    fail("the body must have {} inputs, but has {}", expected, body_inputs.size());
  }
  module_.values[body_inputs[0]].type = {DType::kI64, Shape{}};
  module_.values[body_inputs[1]].type = {DType::kBool};
  // A carried value may change its shape from one iteration to the next.
  for (size_t i = 2; i < expected; ++i) {
    module_.values[body_inputs[i]].type = {module_.dtype(loop.inputs[i])};
  }
}

std::vector<ir::Type> Builder::infer(const ir::Node& node) {
  const Definition& op = definition(node.op);
  if (!node.bodies.empty()) return control_flow_types(module_, node);
  if (op.expand) return infer_by_expansion(node);
  if (!op.infer) {
    // A fused node keeps the types of the values that it took over.
    std::vector<ir::Type> types;
    types.reserve(node.outputs.size());
    for (const ValueId output : node.outputs) types.push_back(module_.values[output].type);
    return types;
  }
  try {
    return infer_by_rule(node, true);
  } catch (const Error&) {
    if (!in_body_) throw;
    return infer_by_rule(node, false);
  }
}

std::vector<ir::Type> Builder::infer_by_rule(const ir::Node& node, bool with_shapes) {
  const Query query(node, module_, with_shapes);
  std::vector<ir::Type> types(node.outputs.size());
  for (size_t i = 0; i < types.size(); ++i) {
    types[i] = definition(node.op).infer(query, i);
    check_size(types[i].shape);
  }
  return types;
}

std::vector<ir::Type> Builder::infer_by_expansion(const ir::Node& node) {
  const size_t values_before = module_.values.size();
  ir::Graph discarded;
  Builder trial = *this;
  trial.graph_ = &discarded;
  std::vector<ir::Type> types;
  for (const ValueId result : Expansion::of(trial, node)) {
    types.push_back(result == kAbsent ? ir::Type{} : module_.values[result].type);
  }
  module_.values.resize(values_before);
  return types;
}

}  // namespace narrowcast::ops
