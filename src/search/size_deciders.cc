#include "search/size_deciders.h"

#include "ops/registry.h"

namespace narrowcast::search {
namespace {

using ir::Op;
using ir::ValueId;

bool is_size(const ir::Node& node, size_t operand) {
  switch (node.op) {
    case Op::Range:
    case Op::ConstantOfShape:
      return true;
    case Op::Reshape:
    case Op::Expand:
    case Op::Tile:
    case Op::Pad:
      return operand == 1;
    case Op::Slice:
      return operand > 0;
    case Op::Resize:
      return operand > 1;
    case Op::Loop:
      return operand == 0;
    default:
      return false;
  }
}

class Tracer {
 public:
  explicit Tracer(const ir::Module& module)
      : module_(module),
        producers_(ir::find_producers(module)),
        in_size_(module.values.size()),
        deciders_(module.values.size()) {
    ir::for_each_node(module.graph, [&](const ir::Node& node) {
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (is_size(node, i)) reach(node.inputs[i], false);
      }
    });
  }

  std::vector<bool> trace() {
    while (!pending_.empty()) {
      const ValueId value = pending_.back();
      pending_.pop_back();
      const ir::Node* node = producers_[value];
      if (!node || ops::definition(node->op).role == ops::Role::kShape) continue;
      // What only selects rows, as a detector's threshold does, decides no size of another kind:
      // the error measure matches such rows.
      const bool selects = node->op == Op::NonZero || node->op == Op::NonMaxSuppression ||
                           module_.dtype(value) == DType::kBool;
      if (selects) continue;
      const bool decides = deciders_[value];
      ir::for_each_use(*node, [&](ValueId input) {
        // An ArgMax or a TopK picks; only a Cast rounds.
        if (decides || node->op == Op::Cast || !is_float(module_.dtype(input)))
          reach(input, decides);
      });
    }
    return deciders_;
  }

 private:
  void reach(ValueId value, bool decides) {
    if (value == ir::kAbsent) return;
    std::vector<bool>& marks = decides || is_float(module_.dtype(value)) ? deciders_ : in_size_;
    if (!marks[value]) pending_.push_back(value);
    marks[value] = true;
  }

  const ir::Module& module_;
  std::vector<const ir::Node*> producers_;
  std::vector<bool> in_size_;
  std::vector<bool> deciders_;
  ir::ValueIds pending_;
};

}  // namespace

std::vector<bool> find_size_deciders(const ir::Module& module,
                                     const analysis::Calibration& calibration) {
  std::vector<bool> deciders = Tracer(module).trace();
  double deciding = 0;
  double other = 0;
  for (ValueId id = 0; std::cmp_less(id, deciders.size()); ++id) {
    (deciders[id] ? deciding : other) += calibration[id].multiply_adds;
  }
  if (deciding > other) deciders.assign(deciders.size(), false);
  return deciders;
}

}  // namespace narrowcast::search
