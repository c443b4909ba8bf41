#include "backends/cpu/compile.h"
#include "narrowcast/graph_builder.h"
#include "reference/reference.h"
#include "support.h"

namespace narrowcast::cpu {
namespace {

FOR_EACH_INSTRUCTION_SET(IntegerChains);

void expect_exact(const ir::Module& module, const std::vector<Tensor>& inputs) {
  ThreadPool pool(2);
  EXPECT_EQ(compile(module)->run(inputs, pool),
            reference::compile_strict(module, Rounding::kEveryNode)->run(inputs, pool));
}

TEST_P(IntegerChains, RunAsOneNodeInEitherWidth) {
  for (const std::string to : {"6", "7"}) {
    const ir::Module module = test::parse(R"((float[N, 67] x, int8[67] r) => (uint8[] y)
        <int32 unit = {256}, int32 cap = {70000}> {
      i = Cast<to = 6>(x) s = Cast<to = 6>(r) p = Mul(i, s) d = Div(p, unit) m = Mod(p, unit)
      t = Sub(d, m) c = Min(t, cap) w = Cast<to = )" +
                                          to + ">(c) q = Mul(w, w) y = Cast<to = 2>(q) }");
    ir::Module lowered = module;
    lower(lowered);
    EXPECT_EQ(test::operators_of(lowered), "FusedChain FusedChain");
    expect_exact(module, {test::random(DType::kF32, {301, 67}, -3e9, 3e9),
                          test::random(DType::kI8, {67}, -128, 127)});
  }
}

TEST_P(IntegerChains, LeaveNoLargeTensorOfAMinMaxLayerToTheReference) {
  GraphBuilder g;
  const auto x = g.quantize_v2(g.input({"x", DType::kF32, Shape{kDynamic, 50}}));
  const auto weights = g.constant(test::random(DType::kU8, {50, 70}, 0, 255));
  const auto sums = g.quantized_matmul(x, {weights, {g.scalar(-1), g.scalar(3)}});
  const auto codes = g.quantized_relu(g.requantize(sums, g.requantization_range(sums)));
  g.output("y", g.dequantize(codes));
  const ir::Module module = g.build().module();
  expect_exact(module, {test::random(DType::kF32, {333, 50})});

  ir::Module lowered = module;
  lower(lowered);
  std::string on_matrices;
  for (const ir::Node& node : lowered.graph.nodes) {
    if (lowered.rank(node.output()) == 2) on_matrices += std::string(name_of(node.op)) + " ";
  }
  EXPECT_EQ(on_matrices,
            "FusedChain FusedProduct FusedProduct FusedChain FusedChain FusedChain FusedChain ");
}

}  // namespace
}  // namespace narrowcast::cpu
