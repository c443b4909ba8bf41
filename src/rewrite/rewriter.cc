#include "rewrite/rewriter.h"

#include <utility>

#include "base/errors.h"

namespace narrowcast {

Rewriter::Rewriter(Module& module, Rule rule, OutputRule output_rule)
    : Builder(module), rule_(rule), output_rule_(output_rule) {
  facts_.reserve(2 * module.values.size());
  for (const int uses : ir::count_uses(module)) facts_.push_back({.uses = uses});
}

bool Rewriter::apply(Module& module, Rule rule) {
  return apply(module, rule, [](Rewriter&, ValueId value, ValueId, bool) { return value; });
}

bool Rewriter::apply(Module& module, Rule rule, OutputRule output_rule) {
  Rewriter rewriter(module, rule, output_rule);
  ir::Graph source = std::exchange(module.graph, {.inputs = module.graph.inputs});
  module.graph.outputs = rewriter.rebuild(source, true);
  return rewriter.changed_;
}

ValueIds Rewriter::rebuild(ir::Graph& source, bool main) {
  scopes_.emplace_back();
  ValueIds outputs = splice(source);
  for (size_t i = 0; i < outputs.size(); ++i) {
    outputs[i] = output_rule_(*this, outputs[i], source.outputs[i], main);
  }
  scopes_.pop_back();
  return outputs;
}

ValueIds Rewriter::splice(ir::Graph& body) {
  // New nodes reuse the memory of the old at once, which keeps a deep graph from being scattered.
  for (; !body.nodes.empty(); body.nodes.pop_front()) visit(body.nodes.front());
  ValueIds outputs = body.outputs;
  for (ValueId& output : outputs) output = current(output);
  return outputs;
}

void Rewriter::visit(Node& node) {
  for (ValueId& input : node.inputs) input = current(input);
  const size_t first_new_node = graph().nodes.size();
  first_fresh_ = static_cast<ValueId>(module().values.size());
  const std::string origin = node.origin;
  set_origin(origin);
  with_context(origin, [&] {
    if (rule_(*this, node)) {
      changed_ = true;
      return;
    }
    note_nodes_from(first_new_node);
    if (node.op == Op::Loop) type_loop_inputs(node, node.bodies[0].inputs);
    for (ir::Graph& inner : node.bodies) {
      ir::Graph rebuilt = body(inner.inputs, [&] { return rebuild(inner, false); });
      rebuilt.declared_shapes = std::move(inner.declared_shapes);
      inner = std::move(rebuilt);
    }
    emit(std::move(node));
  });
  note_nodes_from(first_new_node);
}

void Rewriter::note_nodes_from(size_t first) {
  for (size_t index = first; index < graph().nodes.size(); ++index) {
    const Node& node = graph().nodes[index];
    if (node.outputs.empty() || producer(node.outputs.back()) == &node) continue;
    ir::for_each_use(node, [&](ValueId input) {
      if (input >= first_fresh_) ++fact(input).uses;
    });
    for (const ValueId output : node.outputs) {
      if (output == kAbsent) continue;
      fact(output).producer = &node;
      fact(output).graph = &graph();
    }
  }
}

Rewriter::Fact& Rewriter::fact(ValueId value) {
  if (std::cmp_greater_equal(value, facts_.size())) facts_.resize(value + 1);
  return facts_[value];
}

ValueId Rewriter::current(ValueId value) {
  return value != kAbsent && fact(value).replacement != kAbsent ? fact(value).replacement : value;
}

const Node* Rewriter::producer(ValueId value) const {
  return value != kAbsent && std::cmp_less(value, facts_.size()) ? facts_[value].producer : nullptr;
}

const Node* Rewriter::producer(ValueId value, Op op) const {
  const Node* node = producer(value);
  return node && node->op == op ? node : nullptr;
}

const Node* Rewriter::sole_producer(ValueId value) const {
  const Node* node = producer(value);
  return node && uses(value) == 1 && facts_[value].graph == &graph() ? node : nullptr;
}

const Node* Rewriter::sole_producer(ValueId value, Op op) const {
  return producer(value, op) ? sole_producer(value) : nullptr;
}

int Rewriter::uses(ValueId value) const {
  return std::cmp_less(value, facts_.size()) ? facts_[value].uses : 0;
}

void Rewriter::replace(ValueId old, ValueId value) {
  if (old == kAbsent) return;
  fact(value).uses += uses(old);
  fact(old).replacement = value;
  std::string& name = module().values[value].name;
  if (name.empty()) name = module().values[old].name;
}

void Rewriter::define(ValueId target, ValueId value) {
  std::deque<Node>& nodes = graph().nodes;
  if (value >= first_fresh_ && !nodes.empty() && nodes.back().outputs == ValueIds{value}) {
    nodes.back().outputs = {target};
    module().values[target].type = module().values[value].type;
  } else {
    emit({.op = Op::Identity, .inputs = {value}, .outputs = {target}});
  }
}

ValueIds Rewriter::once(const ir::Ints& key, FunctionRef<ValueIds()> make) {
  for (const auto& scope : scopes_) {
    const auto found = scope.find(key);
    if (found == scope.end()) continue;
    for (const ValueId shared : found->second) ++fact(shared).uses;
    return found->second;
  }
  ValueIds made = make();
  return scopes_.back()[key] = std::move(made);
}

ValueId Rewriter::as(ValueId value, DType dtype) {
  if (module().dtype(value) == dtype) return value;
  const ir::Ints key{static_cast<int64_t>(Op::Cast), value, ir::number_of(dtype)};
  return once(key, [&] { return ValueIds{cast(value, dtype)}; })[0];
}

}  // namespace narrowcast
