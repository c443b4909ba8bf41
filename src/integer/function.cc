#include "integer/function.h"

#include "ops/builder.h"
#include "ops/registry.h"
#include "reference/reference.h"
#include "tensor/views.h"

namespace narrowcast::integer {

void Function::include(const Function& other) {
  for (const ir::Node* node : other.nodes) {
    if (std::ranges::count(nodes, node) == 0) nodes.push_back(node);
  }
}

Table Function::table(const ir::Module& module) const {
  ir::Module alone{.opset = module.opset};
  ops::Builder builder(alone);
  const ir::ValueId x = builder.add_input({"x", DType::kF64, Shape{kDynamic}});
  std::map<ir::ValueId, ir::ValueId> ids{{ir::kAbsent, ir::kAbsent},
                                         {argument, builder.cast(x, module.dtype(argument))}};
  for (const ir::Node* node : nodes) {
    ir::ValueIds operands;
    for (const ir::ValueId input : node->inputs) {
      const Tensor* scalar = module.constant(input);
      operands.push_back(scalar ? builder.constant(reshaped(*scalar, {})) : ids.at(input));
    }
    ids[node->output()] = builder.add(node->op, operands, node->attributes);
  }
  builder.add_output("y", ids.at(nodes.back()->output()));
  const std::shared_ptr program = reference::compile_precise(std::move(alone));
  return {[program](const std::vector<double>& points) {
    ThreadPool pool(1);
    const std::vector inputs{Tensor::of({std::ssize(points)}, points)};
    return program->run(inputs, pool)[0].to_vector<double>();
  }};
}

bool is_elementwise(const ir::Node& node) {
  return node.op != ir::Op::DynamicQuantizeLinear && node.op != ir::Op::BitCast &&
         std::ranges::count(ops::elementwise_rules(), node.op, &ops::Definition::op) > 0;
}

}  // namespace narrowcast::integer
