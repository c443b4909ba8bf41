#include "lowering.h"

#include "backends/cpu/compile.h"
#include "reference/reference.h"

namespace narrowcast::test {

ir::Module with_weights(const std::string& graph, int opset) {
  ir::Module module = parse(graph, opset);
  for (size_t i = module.inputs.size(); i-- > 0;) {
    const Port& port = module.inputs[i];
    if (!port.name.starts_with('w')) continue;
    const double largest = is_float(port.dtype) ? 1 : 127;
    module.values[module.graph.inputs[i]].constant =
        random(port.dtype, port.shape.value_or(Shape{}), -largest, largest);
    module.graph.inputs.erase(module.graph.inputs.begin() + static_cast<int64_t>(i));
    module.inputs.erase(module.inputs.begin() + static_cast<int64_t>(i));
  }
  return module;
}

std::vector<Tensor> inputs_for(const ir::Module& module) {
  std::vector<Tensor> inputs;
  for (const Port& port : module.inputs) {
    Shape shape = port.shape.value_or(Shape{});
    std::ranges::replace(shape, kDynamic, 7);
    inputs.push_back(random(port.dtype, shape));
  }
  return inputs;
}

void expect_lowering(const std::string& graph, const std::string& operators, double tolerance) {
  const ir::Module module = with_weights(graph);
  ir::Module lowered = module;
  cpu::lower(lowered);
  EXPECT_EQ(operators_of(lowered), operators);
  ThreadPool pool(2);
  const std::vector<Tensor> inputs = inputs_for(module);
  EXPECT_LE(distance(cpu::compile(module)->run(inputs, pool)[0],
                     reference::compile_precise(module)->run(inputs, pool)[0]),
            tolerance);
}

}  // namespace narrowcast::test
