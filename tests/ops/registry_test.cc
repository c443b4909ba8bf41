#include "ops/registry.h"

#include "reference/reference.h"
#include "support.h"

namespace narrowcast::ops {
namespace {

std::optional<Shape> result_of(const std::string& graph) {
  const ir::Module module = test::parse(graph);
  return module.shape(module.graph.outputs[0]);
}

// Import turns these into a constant, a Cast, a ScatterElements and a Resize.
constexpr bool is_replaced_on_import(Op op) {
  return op == Op::Constant || op == Op::CastLike || op == Op::Scatter || op == Op::Upsample;
}

TEST(Registry, EachOperatorIsCoreWithAKernelOrHasAnExpansion) {
  for (uint16_t index = 0; is_read_from_onnx(Op{index}); ++index) {
    const Op op{index};
    const Definition& entry = definition(op);
    if (is_replaced_on_import(op) || entry.role == Role::kControl) continue;
    EXPECT_NE(entry.infer == nullptr, entry.expand == nullptr) << name_of(op);
    EXPECT_TRUE(entry.expand || reference::kernel_for(op)) << name_of(op);
  }
}

TEST(Inference, KeepsWhatIsKnownOfDynamicShapes) {
  EXPECT_EQ(result_of(R"((float[N, 3, 9, W] x, float[8, 3, 3, 3] w) => (float[] y) {
              c = Conv<strides = [2, 2]>(x, w) y = Relu(c) })"),
            (Shape{kDynamic, 8, 4, kDynamic}));
  EXPECT_EQ(result_of(R"((float[N, 6] x, float[A, B, C] like) => (float[] y) {
              s = Shape(like) y = Reshape(x, s) })"),
            Shape::filled(3, kDynamic));
}

TEST(Inference, NamesTheNodeWhoseOperandsDoNotFit) {
  EXPECT_EQ(
      test::error_of([] {
        result_of("(float[2, 3] a, float[4, 5] b) => (float[] y) { [dense] y = MatMul(a, b) }");
      }),
      "node 'dense' (MatMul): cannot multiply [2, 3] by [4, 5]");
}

TEST(Inference, ForgivesABranchThatCannotRunWithTheseShapes) {
  EXPECT_EQ(result_of(R"((float[2, 3] x, bool c) => (float[] y) <int64[1] axes = {0}> {
              y = If(c) <then_branch = t () => (float[] a) { a = Squeeze(x, axes) },
                         else_branch = e () => (float[] b) { b = Neg(x) }> })"),
            std::nullopt);
}

}  // namespace
}  // namespace narrowcast::ops
