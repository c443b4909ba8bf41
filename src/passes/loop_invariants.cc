#include "passes/loop_invariants.h"

#include "rewrite/rewriter.h"
#include "tensor/reader.h"

namespace narrowcast::passes {
namespace {

class Invariants {
 public:
  explicit Invariants(const Module& module)
      : module_(module),
        producers_(ir::find_producers(module)),
        initial_(module.values.size(), kAbsent) {
    walk(module.graph);
  }

  // For an input of a Loop's body.
  bool contains(ValueId formal) const { return initial_[formal] != kAbsent; }

 private:
  // Inner loops come first, as an outer one may hand a value on through them.
  void walk(const ir::Graph& graph) {
    for (const Node& node : graph.nodes) {
      for (const ir::Graph& body : node.bodies) walk(body);
      if (node.op != Op::Loop) continue;
      const ir::Graph& body = node.bodies[0];
      for (size_t i = 2; i < node.inputs.size(); ++i) {
        if (!is_copy(body.outputs[i - 1], body.inputs[i], node.inputs[i])) continue;
        initial_[body.inputs[i]] = node.inputs[i];
        if (node.output(i - 2) != kAbsent) initial_[node.output(i - 2)] = node.inputs[i];
      }
    }
  }

  // Whether `value` always equals `formal`, which starts as `start`.
  bool is_copy(ValueId value, ValueId formal, ValueId start) const {
    while (value != formal) {
      const Node* node = producers_[value];
      if (initial_[value] != kAbsent) {
        value = initial_[value];
      } else if (node && (node->op == Op::Identity ||
                          (node->op == Op::Reshape && is_shape_of(node->inputs[1], start)))) {
        value = node->inputs[0];
      } else if (node && node->op == Op::If) {
        const auto index = std::ranges::find(node->outputs, value) - node->outputs.begin();
        return std::ranges::all_of(node->bodies, [&](const ir::Graph& branch) {
          return is_copy(branch.outputs[index], formal, start);
        });
      } else {
        return false;
      }
    }
    return true;
  }

  // A Scan is read as a Loop that gives each state the shape that it started with.
  bool is_shape_of(ValueId sizes, ValueId value) const {
    if (const Tensor* constant = module_.constant(sizes)) {
      const std::optional<Shape>& shape = module_.shape(value);
      return shape && !shape->contains(kDynamic) && dims_of(*constant) == *shape;
    }
    const Node* node = producers_[sizes];
    if (!node || node->op != Op::Shape || node->attributes != ir::Attributes{}) return false;
    return is_copy(node->inputs[0], value, value);
  }

  const Module& module_;
  std::vector<const Node*> producers_;
  // For an invariant as a body takes it, or as its Loop returns it: the Loop's operand.
  ValueIds initial_;
};

template <class Item>
void erase_at(std::vector<Item>& items, size_t index) {
  if (index < items.size()) items.erase(items.begin() + static_cast<ptrdiff_t>(index));
}

}  // namespace

void hoist_loop_invariants(Module& module) {
  const Invariants invariants(module);
  Rewriter::apply(module, [&](Rewriter& rw, Node& node) {
    if (node.op != Op::Loop) return false;
    ir::Graph& body = node.bodies[0];
    for (size_t i = node.inputs.size(); i-- > 2;) {
      if (!invariants.contains(body.inputs[i])) continue;
      rw.replace(body.inputs[i], node.inputs[i]);
      rw.replace(node.output(i - 2), node.inputs[i]);
      erase_at(node.inputs, i);
      erase_at(node.outputs, i - 2);
      erase_at(body.inputs, i);
      erase_at(body.outputs, i - 1);
      erase_at(body.declared_shapes, i - 1);
    }
    return false;
  });
}

}  // namespace narrowcast::passes
