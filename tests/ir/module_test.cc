#include "ir/equality.h"
#include "ir/verifier.h"
#include "ops/builder.h"
#include "support.h"

namespace narrowcast::ir {
namespace {

using test::error_of;
using test::parse;
using testing::HasSubstr;

const char* const kBranching = R"((float[2] x, bool c) => (float[2] y) {
  y = If(c) <then_branch = t () => (float[2] a) { a = Neg(x) },
             else_branch = e () => (float[2] b) { b = Abs(x) }> })";

TEST(Builder, BuildsTheGraphThatTheTextDescribes) {
  Module module{.opset = 21};
  ops::Builder builder(module);
  const ValueId x = builder.add_input({"x", DType::kF32, Shape{kDynamic, 2}, {"N", ""}});
  const ValueId w = builder.constant(Tensor::of<float>({2, 1}, {3, 4}));
  const ValueId y = builder.add(Op::Relu, {builder.add(Op::MatMul, {x, w})});
  builder.add_output("y", y);
  EXPECT_EQ(module.shape(y), (Shape{kDynamic, 1}));
  EXPECT_TRUE(test::same_graph(module, parse(R"(
    (float[N, 2] x) => (float[N, 1] y) <float[2, 1] w = {3, 4}> { h = MatMul(x, w) y = Relu(h) })")));
}

TEST(Equality, IgnoresInnerNamesAndNothingElse) {
  const auto graph = [](const std::string& inner, int constant, int axis, const std::string& op) {
    return parse("(float[2, 2] x) => (float[2, 2] y) <float c = {" + std::to_string(constant) +
                 "}> {" + inner + " = " + op + "(x, c) y = Softmax<axis = " + std::to_string(axis) +
                 ">(" + inner + ")}");
  };
  EXPECT_TRUE(equivalent(graph("a", 1, 0, "Add"), graph("b", 1, 0, "Add")));
  EXPECT_FALSE(equivalent(graph("a", 1, 0, "Add"), graph("a", 2, 0, "Add")));
  EXPECT_FALSE(equivalent(graph("a", 1, 0, "Add"), graph("a", 1, 1, "Add")));
  EXPECT_FALSE(equivalent(graph("a", 1, 0, "Add"), graph("a", 1, 0, "Sub")));
}

TEST(Verifier, RefusesAUseOutsideItsScope) {
  Module module = parse(kBranching);
  module.graph.outputs[0] = module.graph.nodes[0].bodies[0].outputs[0];
  EXPECT_EQ(error_of([&] { verify(module); }), "'a' is used where it is not defined");
}

TEST(Verifier, RefusesASecondDefinition) {
  Module module = parse("(float[2] x) => (float[2] y) { y = Neg(x) }");
  module.graph.nodes.push_back(module.graph.nodes[0]);
  EXPECT_THAT(error_of([&] { verify(module); }), HasSubstr("'y' is defined twice"));
}

}  // namespace
}  // namespace narrowcast::ir
