#include "repairs/checks.h"

namespace narrowcast::repairs {
namespace {

std::string norm_graph(const std::string& nodes) {
  return R"((float[2, 4] x) => (float[2, 4] y) <int64[1] last = {-1}, int64[1] first = {0},
      float two = {2}, float eps = {1e-5}, float tiny = {9.094947017729282e-13},
      float root = {9.5367431640625e-7}, float half = {0.5}, float inverse = {-0.5},
      float four = {4}, float[4] ones = {1, 1, 1, 1}, int64[1] extra = {2},
      int64[6] pads = {0, 0, 0, 0, 0, 1}> {)" +
         nodes + "}";
}

Inputs large_rows() { return {floats({2, 4}, {800, -600, 20, 1, 3, -5, 2, 7})}; }
Inputs small_rows() { return {floats({2, 4}, {8, -6, 2, 1, 3, -5, 2, 7})}; }
Inputs padded() { return {floats({2, 4}, {80, -60, 2, 1, 0, 0, 0, 0})}; }

TEST(LayerNorm, CollapsesInEachSpelling) {
  const std::string after =
      norm_graph("y = LayerNormalization<axis = -1, epsilon = 1e-5>(x, ones)");
  for (const char* const variance :
       {"s = Pow(c, two) v = ReduceMean(s, last)", "s = ReduceSumSquare(c, last) v = Div(s, four)",
        "s = Mul(x, x) e = ReduceMean(s, last) p = Mul(m, m) d = Sub(e, p) v = Relu(d)"}) {
    for (const char* const quotient :
         {"r = Sqrt(g) y = Div(c, r)", "r = Sqrt(g) i = Reciprocal(r) y = Mul(i, c)",
          "i = Pow(g, inverse) y = Mul(c, i)"}) {
      const std::string before = norm_graph(std::string("m = ReduceMean(x, last) c = Sub(x, m) ") +
                                            variance + " g = Add(v, eps) " + quotient);
      EXPECT_TRUE(cures(before, after, large_rows())) << before;
      EXPECT_TRUE(leaves(before, small_rows()));
    }
  }
}

TEST(LayerNorm, IsNotSeenWhereTheMeanIsOverOtherAxes) {
  const std::string centre = "m = ReduceMean(x, first) c = Sub(x, m) ";
  EXPECT_TRUE(cures(norm_graph(centre + "s = ReduceSumSquare(c, last) r = Sqrt(s) y = Div(c, r)"),
                    norm_graph(centre + "r = ReduceL2(c, last) y = Div(c, r)"), large_rows()));
}

TEST(L2Norm, Collapses) {
  const std::string before =
      norm_graph("s = Mul(x, x) t = ReduceSum(s, last) r = Sqrt(t) y = Div(x, r)");
  EXPECT_TRUE(cures(before, norm_graph("r = ReduceL2(x, last) y = Div(x, r)"), large_rows()));
  EXPECT_TRUE(leaves(before, small_rows()));
}

TEST(RmsNorm, KeepsAnEpsilonThatNoScaleCanSave) {
  const std::string before = norm_graph(
      "s = Pow(x, two) m = ReduceMean(s, last) g = Add(m, tiny) r = Sqrt(g) y = Div(x, r)");
  EXPECT_TRUE(cures(before,
                    norm_graph(R"(l = ReduceL2(x, last) m = Mul(l, half) u = Unsqueeze(m, extra)
      p = Pad(u, pads, root) r = ReduceL2<keepdims = 0>(p, extra) y = Div(x, r))"),
                    padded()));
  EXPECT_TRUE(leaves(before, padded(), DType::kBF16));
}

TEST(L2Norm, KeepsAFloorThatNoScaleCanSave) {
  EXPECT_TRUE(
      cures(norm_graph("s = ReduceSumSquare(x, last) g = Max(s, tiny) r = Sqrt(g) y = Div(x, r)"),
            norm_graph("l = ReduceL2(x, last) r = Max(l, root) y = Div(x, r)"), padded()));
}

TEST(L2Norm, CollapsesInABranchThatASampleReaches) {
  const auto branching = [](const std::string& length) {
    return R"((float[2, 4] x, bool c) => (float[2, 4] y) <int64[1] last = {-1}> {
        y = If(c) <else_branch = e () => (float[2, 4] b) { b = Neg(x) },
                   then_branch = t () => (float[2, 4] a) { )" +
           length + " a = Div(x, r) }> }";
  };
  const std::string before = branching("s = ReduceSumSquare(x, last) r = Sqrt(s)");
  EXPECT_TRUE(
      cures(before, branching("r = ReduceL2(x, last)"), {large_rows()[0], Tensor::scalar(true)}));
  EXPECT_TRUE(leaves(before, {large_rows()[0], Tensor::scalar(false)}));
}

}  // namespace
}  // namespace narrowcast::repairs
