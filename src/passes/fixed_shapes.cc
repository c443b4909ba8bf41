#include "passes/fixed_shapes.h"

#include "passes/passes.h"

namespace narrowcast::passes {

void fix_shapes(ir::Module& module, std::span<const Shape> inputs, std::span<const Shape> outputs) {
  const auto fix = [](Port& port, const Shape& shape) {
    port.shape = shape;
    port.dimension_names.assign(shape.size(), "");
  };
  for (size_t i = 0; i < inputs.size(); ++i) {
    fix(module.inputs[i], inputs[i]);
    module.values[module.graph.inputs[i]].type.shape = inputs[i];
  }
  for (size_t i = 0; i < outputs.size(); ++i) fix(module.outputs[i], outputs[i]);
  constexpr int64_t kLargestMask = 4 << 20;
  const auto widens = [](const ir::Node& node) {
    return node.op == ir::Op::DequantizeLinear || node.op == ir::Op::QuantizeLinear;
  };
  run(module,
      {{"fold constants", [&](ir::Module& m) { fold_constants_up_to(m, kLargestMask, widens); }}});
}

}  // namespace narrowcast::passes
