#include "backends/cpu/compile.h"
#include "backends/cpu/product_plan.h"
#include "kernels/isa.h"
#include "lowering.h"
#include "reference/reference.h"
#include "runtime/interpreted_program.h"

namespace narrowcast::cpu {
namespace {

using test::expect_lowering;
using test::inputs_for;
using test::with_weights;

const char* const kResidualBlock = R"(
  (float[N, 20, 9, 11] x, float[20, 20, 3, 3] w, float[20] wb, float[20, 1, 3, 3] wd)
      => (float[] y) {
    c = Conv<pads = [1, 1, 1, 1]>(x, w, wb) v = Abs(wb)
    n = BatchNormalization(c, v, wb, wb, v) s = Add(n, x) r = Relu(s)
    d = Conv<group = 20, strides = [2, 1]>(r, wd) h = HardSwish(d)
    p = MaxPool<kernel_shape = [2, 2]>(h) y = GlobalAveragePool(p) })";

FOR_EACH_INSTRUCTION_SET(Fusion);

DType arithmetic_of_first_product(ir::Module module) {
  lower(module);
  const auto found = std::ranges::find(module.graph.nodes, ir::Op::FusedProduct, &ir::Node::op);
  return std::any_cast<ProductPlan>(found->plan).activations.dtype;
}

TEST_P(Fusion, ProductsInBf16UseItsInstructionsWhereThereAreAny) {
  for (const auto& [operands, product] : {
           std::pair{"float[9, 45] x, bfloat16[45, 20] w", "MatMul"},
           {"float[9, 45] x, bfloat16[20, 45] w", "Gemm<transB = 1>"},
           {"float[2, 5, 6, 7] x, bfloat16[20, 5, 1, 1] w", "Conv"},
           {"float[2, 5, 6, 7] x, bfloat16[20, 5, 3, 3] w",
            "Conv<strides = [2, 2], pads = [1, 1, 1, 1]>"},
       }) {
    const std::string head = std::string("(") + operands + ") => (float[] y) {";
    const ir::Module module = with_weights(
        head + "h = Cast<to = 16>(x) p = " + product + "(h, w) y = Cast<to = 1>(p) }", 22);
    EXPECT_EQ(arithmetic_of_first_product(module),
              kernels::has_bf16_products() ? DType::kBF16 : DType::kF32);
    ThreadPool pool(2);
    const std::vector<Tensor> inputs = inputs_for(module);
    // The results stay below 16, where a step of bf16 is a sixteenth.
    EXPECT_LE(test::distance(compile(module)->run(inputs, pool)[0],
                             reference::compile_strict(module)->run(inputs, pool)[0]),
              1.0 / 16);

    const ir::Module only_stored =
        with_weights(head + "f = Cast<to = 1>(w) y = " + product + "(x, f) }", 22);
    EXPECT_EQ(arithmetic_of_first_product(only_stored), DType::kF32);
  }
}

TEST_P(Fusion, ConvolutionsTakeInWhatFollowsThem) {
  expect_lowering(kResidualBlock, "FusedProduct FusedProduct MaxPool FusedReduction");
}

const char* const kWideConvolution = R"(
  (float[2, 70, 21, 14] x, float[67, 70, 3, 3] w, float[67] wb, float[2, 67, 21, 13] r) => (float[] y) {
    c = Conv<pads = [1, 0, 1, 1]>(x, w, wb) s = Add(c, r) y = Relu(s) })";

// Its results reach 35, so this is about one part in 100,000 of them.
TEST_P(Fusion, WinogradMatchesTheReference) {
  expect_lowering(kWideConvolution, "FusedProduct", 5e-4);
}

TEST_P(Fusion, WinogradDoesNotSpreadAnInfinityOrDependOnThreads) {
  const ir::Module module = with_weights(kWideConvolution);
  const std::vector<Tensor> inputs = inputs_for(module);
  const auto fast = compile(module);
  ThreadPool one(1);
  ThreadPool three(3);
  EXPECT_EQ(fast->run(inputs, one)[0], fast->run(inputs, three)[0]);
  inputs[0].mutable_data<float>()[100] = INFINITY;
  EXPECT_LT(test::distance(fast->run(inputs, three)[0],
                           reference::compile_precise(module)->run(inputs, one)[0]),
            1e-4);
}

TEST_P(Fusion, WinogradKeepsALargeValueInsideItsWindow) {
  const ir::Module module = with_weights(kWideConvolution);
  const std::vector<Tensor> inputs = inputs_for(module);
  const auto fast = compile(module);
  ThreadPool one(1);
  ThreadPool three(3);
  inputs[0].mutable_data<float>()[(((69 * 21) + 6) * 14) + 6] = 1e9;
  const Tensor got = fast->run(inputs, three)[0];
  EXPECT_EQ(got, fast->run(inputs, one)[0]);
  const auto expected = reference::compile_precise(module)->run(inputs, one)[0].to_vector<double>();
  for (size_t i = 0; i < expected.size(); ++i) {
    // Inside the window the results are in the millions, or else zero.
    ASSERT_NEAR(got.data<float>()[i], expected[i], expected[i] < 100 ? 5e-4 : 1e4) << i;
  }
}

TEST_P(Fusion, GeluIsFoundNamedOrSpelledOut) {
  for (const std::string gelu : {"y = Gelu(b)", "y = Gelu<approximate = \"tanh\">(b)",
                                 "d = Div(b, root) e = Erf(d) o = Add(e, one) p = Mul(b, o)"
                                 "y = Mul(p, half)"}) {
    expect_lowering(R"((float[N, 40] x, float[40, 70] w, float[70] wb) => (float[] y)
        <float root = {1.4142135}, float one = {1}, float half = {0.5}> {
        m = MatMul(x, w) b = Add(wb, m) )" +
                        gelu + "}",
                    "FusedProduct");
  }
}

TEST_P(Fusion, GelusCubicIsFoundInAnySpellingUnlessItIsClippedTooClosely) {
  const auto model = [](const std::string& cubic) {
    return R"((float[N, 40] x, float[40, 70] w) => (float[] y)
        <float a = {0.7978846}, float c = {0.044715}, float ac = {0.03567741}, float one = {1},
         float half = {0.5}, float low = {-8}, float far = {8}, float near = {1}> {
        b = MatMul(x, w) )" +
           cubic + " t = Tanh(u) o = Add(t, one) p = Mul(b, o) y = Mul(p, half) }";
  };
  const std::string horner = " s = Mul(k, k) m = Mul(ac, s) n = Add(a, m) u = Mul(k, n)";
  expect_lowering(model("s = Mul(b, c) m = Mul(s, b) n = Add(m, one) r = Mul(b, a) u = Mul(r, n)"),
                  "FusedProduct");
  expect_lowering(model("k = Clip(b, low, far)" + horner), "FusedProduct");
  expect_lowering(model("k = Clip(b, low, near)" + horner), "FusedProduct FusedChain");
}

TEST_P(Fusion, SomethingLikeGeluIsNotMistakenForIt) {
  expect_lowering(R"((float[N, 40] x) => (float[] y)
      <float root = {1.5}, float one = {1}, float half = {0.5}> {
      d = Div(x, root) e = Erf(d) o = Add(e, one) p = Mul(x, o) y = Mul(p, half) })",
                  "FusedChain");
}

TEST_P(Fusion, NormalizationsAreOneKernel) {
  expect_lowering(R"((float[N, 3, 50] x, float[50] wg, float[50] wb) => (float[] y) {
      y = LayerNormalization(x, wg, wb) })",
                  "FusedNorm");
  expect_lowering(R"((float[N, 50] x, float[50] wg) => (float[] y)
      <float two = {2}, float eps = {1e-6}, int64[1] last = {1}> {
      s = Pow(x, two) m = ReduceMean(s, last) g = Add(m, eps) r = Sqrt(g) i = Reciprocal(r)
      n = Mul(x, i) y = Mul(wg, n) })",
                  "FusedNorm");
}

TEST_P(Fusion, AttentionIsOneKernel) {
  expect_lowering(R"((float[2, 3, 29, 8] q, float[2, 3, N, 8] k, float[2, 3, N, 20] v,
                      float[2, 1, 1, N] mask) => (float[] y) <float root = {2.8}> {
      t = Transpose<perm = [0, 1, 3, 2]>(k) s = MatMul(q, t) d = Div(s, root) m = Add(d, mask)
      p = Softmax(m) y = MatMul(p, v) })",
                  "Transpose FusedAttention");
}

TEST_P(Fusion, AReductionTakesInItsCastItsPowerAndItsPostOps) {
  expect_lowering(R"((float16[9, 70] x, float[70] w) => (float[] y) <int64[1] axes = {0}> {
                    f = Cast<to = 1>(x) n = ReduceL2(f, axes) s = Sub(w, n) y = Sigmoid(s) })",
                  "FusedReduction");
  expect_lowering(R"((int8[9, 70] x) => (float[] y) <int64[1] axes = {1}> {
                    d = Cast<to = 11>(x) m = ReduceMean(d, axes) f = Cast<to = 1>(m) y = Exp(f) })",
                  "FusedReduction");
}

TEST_P(Fusion, ARecurrentLayerKeepsItsWeightsNarrow) {
  expect_lowering(R"((float[5, 2, 40] x, int8[1, 96, 40] wx, int8[1, 96, 32] wh, float[96, 1] ws)
                      => (float[] y) <float unit = {0.002}> {
                    s = Mul(ws, unit) a = Cast<to = 1>(wx) b = Cast<to = 1>(wh)
                    w = Mul(a, s) r = Mul(b, s) y = GRU(x, w, r) })",
                  "FusedProduct FusedRecurrence Unsqueeze");
}

TEST_P(Fusion, AChainStopsAtAValueThatIsReadOutsideIt) {
  expect_lowering(R"((float[N, 600] x, float[600] b) => (float[] y) <int64[1] last = {1}> {
      s = Add(x, b) e = Exp(s) total = ReduceSum(e, last) q = Div(e, total) y = Tanh(q) })",
                  "FusedChain FusedReduction FusedChain");
}

TEST_P(Fusion, QuantisedConvolutionsStayInCodes) {
  expect_lowering(R"((float[1, 6, 8, 8] x, int8[6, 6, 3, 3] w) => (uint8[] y)
      <float s = {0.0078125}, int8 z = {3}, float t = {0.0625}, uint8 u = {90}> {
      q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) f = DequantizeLinear(w, s)
      c = Conv<pads = [1, 1, 1, 1]>(d, f) cq = QuantizeLinear(c, t, u)
      cd = DequantizeLinear(cq, t, u) a = Add(cd, d) r = Relu(a)
      p = MaxPool<kernel_shape = [2, 2]>(r) y = QuantizeLinear(p, t, u) })",
                  "FusedChain FusedProduct MaxPool", 0);
}

TEST_P(Fusion, DynamicQuantisationFeedsTheIntegerKernel) {
  expect_lowering(R"((float[N, 30] x, int8[30, 20] w, float[20] ws, float[20] wb) => (float[] y) {
      q, s, z = DynamicQuantizeLinear(x) m = MatMulInteger(q, w, z) f = Cast<to = 1>(m)
      scales = Mul(s, ws) r = Mul(f, scales) y = Add(r, wb) })",
                  "Quantize FusedProduct", 1e-3);
}

TEST_P(Fusion, WeightsWithAZeroPointStayAnIntegerProduct) {
  expect_lowering(R"((float[N, 30] x, uint8[30, 20] w, float[20] ws) => (float[] y)
      <uint8 wz = {3}> {
      q, s, z = DynamicQuantizeLinear(x) m = MatMulInteger(q, w, z, wz) f = Cast<to = 1>(m)
      scales = Mul(s, ws) y = Mul(f, scales) })",
                  "Quantize FusedChain FusedProduct", 1e-3);
}

TEST_P(Fusion, OnlyTheRowsOfATableThatAreReadAreDequantised) {
  expect_lowering(R"((float[3, 40] x, int8[50, 40] w, float[50] ws) => (float[] y) {
      table = DequantizeLinear<axis = 0>(w, ws) at = ArgMax<axis = 1, keepdims = 0>(x)
      y = Gather(table, at) })",
                  "ArgMax Gather Gather FusedChain");
}

TEST(Lowering, NarrowWeightsStayNarrow) {
  const std::pair<DType, const char*> cases[] = {
      {DType::kF16,
       "(float16[N, 30] x, float16[40, 30] w) => (float16[] y) { y = Gemm<transB = 1>(x, w) }"},
      {DType::kBF16,
       "(bfloat16[N, 30] x, bfloat16[30, 40] w) => (bfloat16[] y) { y = MatMul(x, w) }"},
      {DType::kF16, R"((float[N, 30] x, float16[30, 40] w, float[40] ws) => (float[] y) {
           f = Cast<to = 1>(w) r = Mul(f, ws) y = MatMul(x, r) })"},
      {DType::kI8, R"((float[N, 32] x, int8[80, 16] w) => (float[] y)
           <float s = {0.1}, int64[2] shape = {40, 32}> {
           f = Cast<to = 1>(w) m = Mul(f, s) r = Reshape(m, shape) t = Transpose(r) y = MatMul(x, t) })"},
      {DType::kI8, R"((float[N, 30] x, int8[30, 40] w, float[40] ws) => (float[] y) {
           f = Cast<to = 1>(w) r = Mul(f, ws) y = MatMul(x, r) })"}};
  for (const auto& [dtype, graph] : cases) {
    ir::Module module = with_weights(graph);
    lower(module);
    const auto product = std::ranges::find(module.graph.nodes, ir::Op::FusedProduct, &ir::Node::op);
    ASSERT_NE(product, module.graph.nodes.end());
    EXPECT_EQ(std::any_cast<ProductPlan>(product->plan).weights.dtype(), dtype);
  }
}

TEST(Memory, AWarmRunTakesNoMoreAndADeepModelNoMoreThanAShallowOne) {
  const auto workspace = [](int depth, int runs) {
    std::string nodes = "v0 = MatMul(x, w)";
    for (int i = 0; i < depth; ++i) {
      nodes += " v" + std::to_string(i + 1) + " = MatMul(v" + std::to_string(i) + ", w)";
    }
    const ir::Module module = with_weights("(float[N, 64] x, float[64, 64] w) => (float[] v" +
                                           std::to_string(depth) + ") {" + nodes + "}");
    const auto program = compile(module);
    ThreadPool pool(1);
    for (int run = 0; run < runs; ++run) program->run(inputs_for(module), pool);
    return dynamic_cast<const runtime::InterpretedProgram&>(*program).workspace_bytes();
  };
  EXPECT_GT(workspace(2, 1), 0);
  EXPECT_EQ(workspace(2, 5), workspace(2, 1));
  EXPECT_EQ(workspace(20, 1), workspace(2, 1));
}

}  // namespace
}  // namespace narrowcast::cpu
