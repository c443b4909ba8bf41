#include "backends/cpu/compile.h"
#include "lowering.h"

namespace narrowcast::cpu {
namespace {

using test::expect_lowering;

// How many nodes of `op` fast mode runs.
int64_t count_lowered(const std::string& graph, ir::Op op) {
  ir::Module module = test::with_weights(graph, 23);
  lower(module);
  return std::ranges::count(module.graph.nodes, op, &ir::Node::op);
}

FOR_EACH_INSTRUCTION_SET(Transformer);

TEST_P(Transformer, AttentionTakesInWhatExportersPutAroundTheSoftmax) {
  for (const std::string weights :
       {"a = Mul(q, root) b = Mul(t, root) s = MatMul(a, b) m = Add(s, bias) p = Softmax(m)"
        " n = IsNaN(p) r = Where(n, zero, p)",
        "s = MatMul(q, t) d = Mul(s, given) c = Where(seen, d, zero) m = Add(c, bias) r = "
        "Softmax(m)",
        "s = MatMul(q, t) d = Tanh(s) c = Mul(d, root) m = Add(bias, c) r = Softmax(m)"}) {
    expect_lowering(R"((float[2, 3, 29, 8] q, float[2, 1, 8, N] t, float[2, 1, N, 20] v,
        float[3, 1, N] bias, bool[29, N] seen, float[1] given) => (float[] y)
        <float root = {0.6}, float zero = {0}> {)" +
                        weights + " y = MatMul(r, v) }",
                    "FusedAttention");
  }
}

TEST(Lowering, EachAttentionOperatorReachesTheKernel) {
  for (const std::string node :
       {"y = Attention<q_num_heads = 4, kv_num_heads = 2, is_causal = 1>(q, k, k, bias)",
        "y = com.microsoft.Attention<num_heads = 2, unidirectional = 1>(q, w, , lengths)",
        "y = com.microsoft.MultiHeadAttention<num_heads = 4>(q, q, q, , lengths, bias)",
        "y = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2, softcap = 9.0,"
        " local_window_size = 3>(q, k, k, , , lengths, total)"}) {
    EXPECT_EQ(count_lowered(R"((float[B, N, 32] q, float[B, N, 16] k, float[32, 48] w,
        float[B, 1, N, N] bias, int32[B] lengths, int32 total) => (float[] y) {)" +
                                node + "}",
                            ir::Op::FusedAttention),
              1)
        << node;
  }
}

TEST_P(Transformer, ProductsTakeInTheAdditionsOfFusedOperators) {
  expect_lowering(R"((float[N, 40] x, float[40, 40] w, float[40] wb) => (float[] y) {
      m = MatMul(x, w) g = com.microsoft.BiasGelu(m, wb) n = MatMul(g, w)
      y = com.microsoft.SkipLayerNormalization(n, x, wb, wb, wb) })",
                  "FusedProduct FusedProduct FusedNorm");
}

TEST_P(Transformer, QuantisedProductsReachTheIntegerKernel) {
  expect_lowering(R"((float[N, 30] x, int8[30, 20] w, float[20] ws, float[20] wb) => (float[] y) {
      y = com.microsoft.DynamicQuantizeMatMul(x, w, ws, , wb) })",
                  "Quantize FusedProduct", 1e-3);
  expect_lowering(R"((uint8[N, 30] x, int8[20, 30] w, float[20] ws, int32[20] wb) => (float[] y)
      <float s = {0.01}, uint8 z = {3}, int8 zero = {0}> {
      y = com.microsoft.QGemm<transB = 1>(x, s, z, w, ws, zero, wb) })",
                  "FusedProduct", 1e-3);
}

// One row has a kernel of its own, and 83 columns end in a panel that is not whole.
TEST_P(Transformer, WeightsInBlocksStayCodes) {
  for (const std::string rows : {"(float[1, 512] x, ", "(float[9, 512] x, "}) {
    const auto expect_blocks = [&](const std::string& rest) {
      expect_lowering(rows + rest, "FusedProduct", 5e-3);
    };
    expect_blocks(R"(uint8[83, 16, 16] w, float[83, 16] ws, uint8[83, 8] wz) => (float[] y) {
        y = com.microsoft.MatMulNBits<K = 512, N = 83, block_size = 32>(x, w, ws, wz) })");
    expect_blocks(R"(uint8[83, 2, 256] w, float[83, 2] ws) => (float[] y) {
        y = com.microsoft.MatMulNBits<K = 512, N = 83, block_size = 256, bits = 8>(x, w, ws) })");
    expect_blocks(R"(int8[512, 83] w, float[32, 83] ws, int8[32, 83] wz) => (float[] y) {
        d = DequantizeLinear<axis = 0, block_size = 16>(w, ws, wz) y = MatMul(x, d) })");
  }
}

// `turn` makes r from the halves a and b of x, and `sum` makes y.
void expect_rotary(const std::string& shapes, const std::string& turn, const std::string& sum,
                   const std::string& operators) {
  expect_lowering("(" + shapes + R"() => (float[] y) <int64[1] zero = {0}, int64[1] cut = {19},
      int64[1] end = {99}, int64[1] last = {-1}> { x = Transpose<perm = [0, 2, 1, 3]>(q)
      a = Slice(x, zero, cut, last) b = Slice(x, cut, end, last) )" +
                      turn + " " + sum + "}",
                  "Transpose Slice Slice " + operators, 1e-6);
}

TEST_P(Transformer, ARotaryEmbeddingIsOneStep) {
  const std::string turn = "n = Neg(b) r = Concat<axis = -1>(n, a)";
  for (const char* shapes : {"float[2, 70, 3, 38] q, float[70, 38] c, float[2, 1, 70, 38] s",
                             "float[1, N, 1, 51] q, float[3, 1, 1, 1, 51] c, float[N, 1] s",
                             "float[1, 0, 2, 38] q, float[1] c, float[38] s"}) {
    for (const char* sum : {"u = Mul(x, c) v = Mul(r, s) y = Add(u, v)",
                            "u = Mul(c, x) v = Mul(s, r) y = Add(v, u)"}) {
      expect_rotary(shapes, turn, sum, "FusedChain");
    }
  }
}

TEST(Lowering, HalvesThatAreJoinedOtherwiseAreNoRotaryEmbedding) {
  const std::string sum = "u = Mul(c, s) v = Mul(r, s) y = Add(u, v)";
  for (const char* turn :
       {"n = Neg(b) r = Concat<axis = 3>(a, n)", "n = Neg(b) r = Concat<axis = 2>(n, a)"}) {
    expect_rotary("float[1, 4, 2, 38] q, float[1] c, float[1] s", turn, sum,
                  "FusedChain Concat FusedChain FusedChain");
  }
}

}  // namespace
}  // namespace narrowcast::cpu
