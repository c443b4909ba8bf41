#include "repairs/checks.h"

namespace narrowcast::repairs {
namespace {

std::string mask_graph(const std::string& huge, const std::string& nodes) {
  return R"((float[2, 3] x, float[2, 3] hidden) => (float[2, 3] y) <float zero = {0},
      float one = {1}, float unit = {-1}, float masked = {-16384}, int64[1] last = {-1},
      float huge = {)" +
         huge + "}> {" + nodes + "}";
}

// The second row is masked entirely.
Inputs scores_from(float first) {
  return {floats({2, 3}, {first, -21, -19, -30, -31, -28}), floats({2, 3}, {0, 0, 1, 1, 1, 1})};
}

const char* const kAdded = "p = Mul(hidden, huge) s = Add(x, p) y = Softmax(s)";

std::string small_mask(const std::string& units) {
  return units +
         " least = ReduceMax(u, last) out = Less(u, least) bias = Where(out, masked, zero) ";
}

const char* const kAbsorbed = R"(dead = Less(least, zero) live = Where(dead, zero, one)
    k = Mul(x, live) s = Add(k, bias) y = Softmax(s))";

TEST(AddedMask, StillAbsorbsTheScoresOfAFullyMaskedRow) {
  for (const char* const huge : {"-3.4e38", "-1e20", "-1e18"}) {
    EXPECT_TRUE(cures(mask_graph(huge, kAdded),
                      mask_graph("0", small_mask("u = Mul(hidden, unit)") + kAbsorbed),
                      scores_from(-20)));
  }
}

TEST(AddedMask, StillLeavesThemWhereItIsTooSmallToAbsorbThem) {
  for (const char* const huge : {"-1e9", "-1e10", "-1e12", "-1e15"}) {
    EXPECT_TRUE(cures(
        mask_graph(huge, kAdded),
        mask_graph("0", small_mask("u = Mul(hidden, unit)") + "s = Add(x, bias) y = Softmax(s)"),
        scores_from(-20)));
  }
}

TEST(AddedMask, IsFoundBehindAWhere) {
  const std::string test = "c = Cast<to = 9>(hidden) ";
  for (const char* const visible : {"zero", "hidden"}) {
    EXPECT_TRUE(cures(
        mask_graph("-3.4e38",
                   test + "p = Where(c, huge, " + visible + ") s = Add(p, x) y = Softmax(s)"),
        mask_graph(
            "0", test + small_mask(std::string("u = Where(c, unit, ") + visible + ")") + kAbsorbed),
        scores_from(-20)));
  }
}

TEST(AddedMask, StaysWhereItFitsOrResultsWouldChange) {
  EXPECT_TRUE(leaves(mask_graph("-10000", kAdded), scores_from(-20)));
  EXPECT_TRUE(leaves(mask_graph("-3.4e38", kAdded), scores_from(-20000)));
  EXPECT_TRUE(leaves(mask_graph("-1e9", "p = Mul(hidden, huge) y = Add(x, p)"), scores_from(-20)));
}

TEST(SelectedMask, GetsASmallerConstant) {
  const std::string before =
      mask_graph("-1e9", "c = Cast<to = 9>(hidden) s = Where(c, huge, x) y = Softmax(s)");
  EXPECT_TRUE(cures(
      before, mask_graph("0", "c = Cast<to = 9>(hidden) s = Where(c, masked, x) y = Softmax(s)"),
      scores_from(-20)));
  EXPECT_TRUE(leaves(before, scores_from(-20000)));
}

}  // namespace
}  // namespace narrowcast::repairs
