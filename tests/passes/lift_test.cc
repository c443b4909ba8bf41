#include "backends/cpu/lowering.h"
#include "ops/quantize.h"
#include "passes/passes.h"
#include "reference/reference.h"

namespace narrowcast::passes {
namespace {

// Returns the encodings of the Dequantize nodes, in order.
std::vector<Encoding> expect_lifted(const std::string& graph, const std::string& operators) {
  const ir::Module written = test::with_weights(graph);
  ir::Module lifted = written;
  run(lifted, {{"lift", lift}});
  EXPECT_EQ(test::operators_of(lifted), operators);
  ThreadPool pool(1);
  const std::vector<Tensor> inputs = test::inputs_for(written);
  EXPECT_LE(test::distance(reference::compile_precise(lifted)->run(inputs, pool)[0],
                           reference::compile_precise(written)->run(inputs, pool)[0]),
            1e-5);
  std::vector<Encoding> encodings;
  for (const ir::Node& node : lifted.graph.nodes) {
    if (node.op == ir::Op::Dequantize) encodings.push_back(ops::encoding_of(node));
  }
  return encodings;
}

TEST(Lift, ReadsEachSpellingOfWeightsInBlocksAlike) {
  const std::vector expected{per_block(DType::kI8, 8, 16)};
  EXPECT_EQ(expect_lifted(R"((float[2, 32] x, int8[32, 5] w, float[2, 5] ws) => (float[] y) {
              d = DequantizeLinear<axis = 0, block_size = 16>(w, ws) y = MatMul(x, d) })",
                          "Dequantize MatMul"),
            expected);
  EXPECT_EQ(expect_lifted(R"((float[2, 32] x, int8[10, 16] w, float[10, 1] ws) => (float[] y)
              <int64[2] shape = {5, 32}> {
              f = Cast<to = 1>(w) s = Mul(ws, f) r = Reshape(s, shape) t = Transpose(r)
              y = MatMul(x, t) })",
                          "Dequantize MatMul"),
            expected);
}

TEST(Lift, ReadsAnIntegerProductAsOneOfDequantisedOperands) {
  EXPECT_EQ(expect_lifted(R"((float[N, 30] x, int8[30, 20] w, float[20] ws) => (float[] y) {
              q, s, z = DynamicQuantizeLinear(x) m = MatMulInteger(q, w, z) f = Cast<to = 1>(m)
              scales = Mul(s, ws) y = Mul(f, scales) })",
                          "Quantize Dequantize Dequantize MatMul"),
            (std::vector{kDynamicUint8, per_channel(DType::kI8, 8)}));
}

TEST(Lift, ReadsActivationsWithAScaleForEachChannel) {
  expect_lifted(R"((float[N, 3, 4] x) => (float[] y)
      <float[3] s = {0.1, 0.01, 0.5}, int8[3] z = {0, 5, -3}> {
      q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) })",
                "Quantize Dequantize");
}

TEST(Lift, KeepsAScaleThatWasFoundForAnotherTensor) {
  expect_lifted(R"((float[N, 30] x) => (float[] y) <float three = {3}> {
      q, s, z = DynamicQuantizeLinear(x) n = Mul(x, three) r = QuantizeLinear(n, s, z)
      y = DequantizeLinear(r, s, z) })",
                "Quantize Mul Quantize Dequantize");
}

TEST(Lift, LeavesWhatIsNoQuantisation) {
  // An offset that is no code, and a scale that enlarges the codes.
  expect_lifted(R"((float[4] x, int8[4] w) => (float[] y) <float half = {0.5}> {
      f = Cast<to = 1>(w) c = Sub(f, half) y = Mul(c, x) })",
                "Dequantize Sub Mul");
  expect_lifted(R"((float[4] x, int8[4] w, float[3, 4] ws) => (float[] y) {
      f = Cast<to = 1>(w) s = Mul(f, ws) y = Add(s, x) })",
                "Dequantize Mul Add");
}

}  // namespace
}  // namespace narrowcast::passes
