#include "repairs/checks.h"

namespace narrowcast::repairs {
namespace {

std::string pooling(const std::string& size, const std::string& nodes) {
  return "(float[1, " + size + R"(] x) => (float[1] y) <int64[1] last = {-1}, float n = {4},
      float eighth = {0.125}, float half = {0.5}, float two = {2}> {)" +
         nodes + "}";
}

Inputs large_row() { return {floats({1, 4}, {30000, 20000, 25000, 100})}; }

TEST(Sum, BecomesAMean) {
  const std::string before = pooling("4", "s = ReduceSum<keepdims = 0>(x, last) y = Div(s, n)");
  EXPECT_TRUE(cures(before, pooling("4", "y = ReduceMean<keepdims = 0>(x, last)"), large_row()));
  EXPECT_TRUE(leaves(before, {floats({1, 4}, {3000, 2000, 2500, 100})}));
}

TEST(Sum, BecomesAMeanTimesTheRestOfItsFactor) {
  EXPECT_TRUE(cures(pooling("4", "s = ReduceSum<keepdims = 0>(x, last) y = Mul(eighth, s)"),
                    pooling("4", "m = ReduceMean<keepdims = 0>(x, last) y = Mul(m, half)"),
                    large_row()));
}

TEST(Sum, OfAVaryingCountIsScaledFirst) {
  EXPECT_TRUE(
      cures(pooling("N", "s = ReduceSum<keepdims = 0>(x, last) y = Div(s, n)"),
            pooling("N", "z = Mul(x, eighth) s = ReduceSum<keepdims = 0>(z, last) y = Mul(s, two)"),
            large_row()));
}

TEST(Scores, AreScaledBeforeTheProduct) {
  const std::string head = R"((float[1, 2] q, float[2, 2] k) => (float[1, 2] y)
      <float n = {8}, float eighth = {0.125}> )";
  const std::string before = head + "{ p = MatMul(q, k) y = Div(p, n) }";
  const Tensor keys = floats({2, 2}, {200, 10, 150, -20});
  EXPECT_TRUE(cures(before, head + "{ s = Mul(q, eighth) y = MatMul(s, k) }",
                    {floats({1, 2}, {300, 250}), keys}));
  EXPECT_TRUE(leaves(before, {floats({1, 2}, {30, 25}), keys}));
  EXPECT_TRUE(leaves(before, {floats({1, 2}, {3000, 2500}), keys}));
}

// For this input, the product with `big` reaches 104,000, which takes a scale of 1/8.
Inputs operand() { return {floats({1, 2}, {100, 30})}; }

std::string stream(const std::string& nodes) {
  return R"((float[1, 2] x) => (float[1, 2] y) <float[2, 2] big = {800, -400, 800, 160},
      float[2, 2] shrunk = {100, -50, 100, 20}, float[2] bias = {8, 16}, float[2] less = {1, 2},
      float[2, 2] small = {0.125, 0, 0.0625, 0.25}, float[2, 2] grown = {1, 0, 0.5, 2},
      float[2] ones = {1, 1}, float eighth = {0.125}, int64[1] last = {-1}> {)" +
         nodes + "}";
}

TEST(Weights, PassTheirScaleOnToTheNextProduct) {
  const std::string before =
      stream("p = MatMul(x, big) s = Add(p, bias) r = Relu(s) y = MatMul(r, small)");
  EXPECT_TRUE(cures(
      before, stream("p = MatMul(x, shrunk) s = Add(p, less) r = Relu(s) y = MatMul(r, grown)"),
      operand()));
  EXPECT_TRUE(leaves(before, {floats({1, 2}, {10, 3})}));
}

TEST(Weights, LoseTheirScaleInALayerNorm) {
  EXPECT_TRUE(cures(
      stream("p = Gemm(x, big, bias) y = LayerNormalization<epsilon = 0.5>(p, ones)"),
      stream("p = Gemm(x, shrunk, less) y = LayerNormalization<epsilon = 0.0078125>(p, ones)"),
      operand()));
}

TEST(Weights, LoseTheirScaleInASpelledOutNormOfAResidualStream) {
  const std::string after = stream(R"(p = MatMul(x, shrunk) z = Mul(x, eighth) h = Add(z, p)
      r = ReduceL2(h, last) y = Div(h, r))");
  for (const char* const quotient : {"y = Div(h, r)", "i = Reciprocal(r) y = Mul(i, h)"}) {
    EXPECT_TRUE(cures(stream(std::string(R"(p = MatMul(x, big) h = Add(x, p)
        s = ReduceSumSquare(h, last) r = Sqrt(s) )") +
                             quotient),
                      after, operand()));
  }
}

}  // namespace
}  // namespace narrowcast::repairs
