#include "rewrite/index_arithmetic.h"

#include "ops/registry.h"

namespace narrowcast {
namespace {

using ir::Op;
using ir::ValueId;

class Marker {
 public:
  explicit Marker(const ir::Module& module) : module_(module), marks_(module.values.size()) {}

  // Backwards, so that each node is seen after its readers.
  void walk(const ir::Graph& graph) {
    for (size_t index = graph.nodes.size(); index-- > 0;) {
      const ir::Node& node = graph.nodes[index];
      for (const ir::Graph& body : node.bodies) walk_body(node, body);
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (needs_exact(node, i)) mark(node.inputs[i]);
      }
    }
  }

  std::vector<bool> take() { return std::move(marks_); }

 private:
  void walk_body(const ir::Node& node, const ir::Graph& body) {
    const size_t first_result = node.op == Op::Loop ? 1 : 0;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (marked(node.outputs[i])) mark(body.outputs[first_result + i]);
    }
    walk(body);
  }

  bool needs_exact(const ir::Node& node, size_t input) const {
    if (node.op == Op::Range || node.op == Op::Unique || is_position(node, input)) return true;
    if (node.op == Op::Cast) {
      const DType to = module_.dtype(node.output());
      if (!is_float(to) && size_of(to) >= 4) return true;
    }
    if (node.op == Op::Loop) return input >= 2 && marked(node.output(input - 2));
    const ops::Role role = ops::definition(node.op).role;
    return role != ops::Role::kProduct && role != ops::Role::kShape &&
           std::ranges::any_of(node.outputs, [this](ValueId id) { return marked(id); });
  }

  bool marked(ValueId id) const { return id != ir::kAbsent && marks_[id]; }

  void mark(ValueId id) {
    if (is_float(element_of(module_.dtype(id)))) marks_[id] = true;
  }

  const ir::Module& module_;
  std::vector<bool> marks_;
};

}  // namespace

bool is_position(const ir::Node& node, size_t input) {
  switch (node.op) {
    case Op::BitCast:
    case Op::MelWeightMatrix:
    case Op::NonMaxSuppression:
    case Op::NonZero:
      return true;
    case Op::MaxRoiPool:
    case Op::Resize:
    case Op::RoiAlign:
      return input > 0;
    case Op::GridSample:
      return input > 0 && node.attributes.text("mode", "linear") == "nearest";
    case Op::OneHot:
      return input < 2;
    default:
      return false;
  }
}

std::vector<bool> find_index_arithmetic(const ir::Module& module) {
  Marker marker(module);
  marker.walk(module.graph);
  return marker.take();
}

}  // namespace narrowcast
