#include "quantize/range_rules.h"

#include <cmath>

#include "tensor/reader.h"

namespace narrowcast::quantize {

RangeRules::RangeRules(const ir::Module& module)
    : module_(module), producers_(ir::find_producers(module)) {
  const std::vector<int> uses = ir::count_uses(module);
  ir::for_each_node(module.graph, [&](const ir::Node& node) {
    const bool selects = node.op == ir::Op::MaxPool || node.op == ir::Op::Clip;
    if (selects && node.outputs.size() == 1 && uses[node.inputs[0]] == 1)
      selected_[node.inputs[0]] = node.output();
  });
}

ir::ValueId RangeRules::source_of(ir::ValueId value) const {
  const auto found = selected_.find(value);
  return found == selected_.end() ? value : source_of(found->second);
}

double RangeRules::ceiling_of(ir::ValueId value) const {
  const ir::Node* maker = producers_[value];
  const Tensor* bound =
      maker && maker->op == ir::Op::Clip ? module_.constant(maker->input(2)) : nullptr;
  return bound && bound->size() == 1 ? scalar_of<double>(*bound) : INFINITY;
}

}  // namespace narrowcast::quantize
