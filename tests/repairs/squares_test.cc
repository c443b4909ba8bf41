#include <cmath>

#include "reference/reference.h"
#include "repairs/checks.h"
#include "repairs/range_safe.h"

namespace narrowcast::repairs {
namespace {

// In ONNX's text, an fp16 constant is its bits: 16384 is 2, and 18560 is 9.
std::string half_graph(const std::string& nodes) {
  return "(float16[27] x) => (float16[27] y) <float16 two = {16384}, float16 n = {18560}> {" +
         nodes + "}";
}

ir::Module divided_first(const std::string& graph) {
  ir::Module module = test::parse(graph);
  divide_before_squaring(module);
  return module;
}

TEST(DivideBeforeSquaring, RewritesBothSpellings) {
  const ir::Module after = test::parse(half_graph("q = Div(x, n) y = Mul(q, x)"));
  EXPECT_TRUE(test::same_graph(divided_first(half_graph("s = Pow(x, two) y = Div(s, n)")), after));
  EXPECT_TRUE(test::same_graph(divided_first(half_graph("s = Mul(x, x) y = Div(s, n)")), after));
}

TEST(DivideBeforeSquaring, LeavesOtherTypesAndOtherProducts) {
  std::vector<std::string> graphs{half_graph("z = Neg(x) s = Mul(x, z) y = Div(s, n)"),
                                  half_graph("s = Pow(x, n) y = Div(s, n)"),
                                  half_graph("z = Neg(x) s = Mul(x, x) y = Div(s, z)")};
  for (const char* const type : {"float", "bfloat16", "int32"}) {
    graphs.push_back(std::string("(") + type + " x) => (" + type + " y) <" + type +
                     " n = {9}> { s = Mul(x, x) y = Div(s, n) }");
  }
  for (const std::string& graph : graphs) {
    EXPECT_TRUE(test::same_graph(divided_first(graph), test::parse(graph)));
  }
}

// MIGraphX's case: sqrt(65504) * randn(27) as fp16, from NumPy's legacy generator with seed 0.
TEST(DivideBeforeSquaring, TakesEightInfinitiesToNone) {
  const std::vector<float> x{451.5,   102.4375,   250.5,    573.5,  478.0,   -250.125,  243.125,
                             -38.75,  -26.421875, 105.0625, 36.875, 372.25,  194.75,    31.140625,
                             113.625, 85.375,     382.5,    -52.5,  80.125,  -218.625,  -653.5,
                             167.25,  221.25,     -190.0,   581.0,  -372.25, 11.7109375};
  const auto run = [&](const ir::Module& module) {
    ThreadPool pool(1);
    const Inputs inputs{floats({27}, x).contiguous(DType::kF16)};
    return reference::compile_strict(module)->run(inputs, pool)[0].to_vector<float>();
  };
  const std::string graph = half_graph("s = Pow(x, two) y = Div(s, n)");
  EXPECT_EQ(std::ranges::count(run(test::parse(graph)), INFINITY), 8);
  const std::vector<float> y = run(divided_first(graph));
  for (size_t i = 0; i < x.size(); ++i) EXPECT_NEAR(y[i] / (x[i] * x[i] / 9), 1, 0x1p-10);
}

TEST(Squares, AreDividedFirstWhereOnlyTheQuotientFits) {
  const std::string head = "(float[2] x) => (float[2] y) <float n = {9}, float k = {0.125}> ";
  const std::string quotient = head + "{ s = Mul(x, x) y = Div(s, n) }";
  EXPECT_TRUE(cures(quotient, head + "{ q = Div(x, n) y = Mul(q, x) }", {floats({2}, {400, -3})}));
  EXPECT_TRUE(cures(head + "{ s = Mul(x, x) y = Mul(k, s) }",
                    head + "{ q = Mul(x, k) y = Mul(q, x) }", {floats({2}, {400, -3})}));
  EXPECT_TRUE(leaves(quotient, {floats({2}, {40, -3})}));
  EXPECT_TRUE(leaves(quotient, {floats({2}, {4000, -3})}));
  EXPECT_TRUE(leaves(quotient, {floats({2}, {400, -3})}, DType::kBF16));
}

TEST(Squares, AreRescaledUnderARootWithEpsilon) {
  const std::string head = R"((float[1, 4] x) => (float[1, 4] y) <int64[1] last = {-1},
      float two = {2}, float eps = {0.5}, float quarter = {0.25}, float small = {0.03125},
      float four = {4}> )";
  const std::string before = head + R"({ s = Pow(x, two) m = ReduceMean(s, last) g = Add(m, eps)
      r = Sqrt(g) y = Div(x, r) })";
  EXPECT_TRUE(cures(before, head + R"({ z = Mul(x, quarter) s = Pow(z, two) m = ReduceMean(s, last)
      g = Add(m, small) q = Sqrt(g) r = Mul(q, four) y = Div(x, r) })",
                    {floats({1, 4}, {400, -300, 20, 1})}));
  EXPECT_TRUE(leaves(before, {floats({1, 4}, {40, -30, 20, 1})}));
  EXPECT_TRUE(leaves(before, {floats({1, 4}, {4e5, -30, 20, 1})}));
}

TEST(Squares, AreRescaledInAVarianceOfMoments) {
  const std::string head = R"((float[4, 2] x) => (float[2] y) <int64[1] first = {0},
      float zero = {0}, float quarter = {0.25}, float four = {4}> )";
  EXPECT_TRUE(cures(head + R"({ m = ReduceMean<keepdims = 0>(x, first) s = Mul(x, x)
      e = ReduceMean<keepdims = 0>(s, first) p = Mul(m, m) v = Sub(e, p) g = Max(zero, v)
      y = Sqrt(g) })",
                    head + R"({ m = ReduceMean<keepdims = 0>(x, first) z = Mul(x, quarter)
      s = Mul(z, z) e = ReduceMean<keepdims = 0>(s, first) n = Mul(m, quarter) p = Mul(n, n)
      v = Sub(e, p) g = Max(zero, v) q = Sqrt(g) y = Mul(q, four) })",
                    {floats({4, 2}, {400, -300, 20, 1, -350, 60, 7, 280})}));
}

TEST(Squares, AreRescaledInsideAMeanThatFits) {
  const std::string head = R"((float[4] x) => (float[1] y)
      <float quarter = {0.25}, float undo = {16}> )";
  EXPECT_TRUE(
      cures(head + "{ s = Mul(x, x) y = ReduceMean(s) }",
            head + "{ z = Mul(x, quarter) s = Mul(z, z) m = ReduceMean(s) y = Mul(m, undo) }",
            {floats({4}, {300, 20, -10, 1})}));
}

}  // namespace
}  // namespace narrowcast::repairs
