#include "repairs/checks.h"

namespace narrowcast::repairs {
namespace {

std::string graph(const std::string& nodes) {
  return R"((float[1, 4] x) => (float[] y) <int64[1] last = {-1}, float one = {1},
      float two = {2}, float three = {3}, float a = {0.046875}, float b = {0.75},
      float ab = {0.03515625}, float low = {-8}, float high = {8}> {)" +
         nodes + "}";
}

Inputs large() { return {floats({1, 4}, {30, 29, -20, 0.5})}; }
Inputs small() { return {floats({1, 4}, {3, 2, -2, 0.5})}; }

TEST(Softplus, ReplacesItsFormula) {
  const std::string before = graph("e = Exp(x) s = Add(one, e) y = Log(s)");
  EXPECT_TRUE(cures(before, graph("y = Softplus(x)"), large()));
  EXPECT_TRUE(leaves(before, small()));
  EXPECT_TRUE(leaves(graph("e = Exp(x) s = Add(e, two) y = Log(s)"), large()));
}

TEST(LogSoftmax, ReplacesTheLogarithmOfASoftmax) {
  const std::string after = graph("y = LogSoftmax<axis = 1>(x)");
  for (const char* const softmax :
       {"p = Softmax<axis = 1>(x)", "e = Exp(x) s = ReduceSum(e, last) p = Div(e, s)"}) {
    const std::string before = graph(std::string(softmax) + " y = Log(p)");
    EXPECT_TRUE(cures(before, after, large()));
    EXPECT_TRUE(leaves(before, small()));
  }
}

TEST(Softmax, ReplacesItsFormula) {
  const std::string before = graph("e = Exp(x) s = ReduceSum(e, last) y = Div(e, s)");
  EXPECT_TRUE(cures(before, graph("y = Softmax<axis = 1>(x)"), large()));
  EXPECT_TRUE(leaves(before, small()));
}

TEST(LogSumExp, ReplacesItsFormula) {
  const std::string before = graph("e = Exp(x) s = ReduceSum(e, last) y = Log(s)");
  EXPECT_TRUE(cures(before, graph("y = ReduceLogSumExp(x, last)"), large()));
  EXPECT_TRUE(leaves(before, small()));
}

// The infinite cube is no error in itself, as tanh takes it to 1. But the planner keeps every node
// wide that overflows.
TEST(TanhGelu, ClipsItsCubicInEachSpelling) {
  const std::string after = graph(R"(c = Clip(x, low, high) s = Mul(c, c) k = Mul(s, ab)
      f = Add(k, b) p = Mul(f, c) y = Tanh(p))");
  for (const char* const cubic :
       {"c = Pow(x, three) k = Mul(c, a) s = Add(x, k) p = Mul(s, b)",
        "k = Mul(a, x) q = Mul(x, k) c = Mul(x, q) s = Add(x, c) p = Mul(b, s)",
        "q = Mul(x, x) k = Mul(q, a) f = Add(one, k) l = Mul(x, b) p = Mul(l, f)"}) {
    const std::string before = graph(std::string(cubic) + " y = Tanh(p)");
    EXPECT_TRUE(cures(before, after, {floats({1, 4}, {300, -120, 2, -0.5})}, Harm::kHidden));
    EXPECT_TRUE(leaves(before, small()));
  }
}

TEST(TanhGelu, LeavesACubicThatTurnsBack) {
  EXPECT_TRUE(leaves(graph("c = Pow(x, three) k = Mul(x, low) p = Add(c, k) y = Tanh(p)"),
                     {floats({1, 4}, {300, -120, 2, -0.5})}));
}

}  // namespace
}  // namespace narrowcast::repairs
