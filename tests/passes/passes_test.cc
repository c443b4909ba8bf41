#include "passes/passes.h"

#include "support.h"

namespace narrowcast::passes {
namespace {

testing::AssertionResult turns(void (*pass)(ir::Module&), const std::string& before,
                               const std::string& after) {
  ir::Module module = test::parse(before);
  run(module, {{"under test", pass}});
  return test::same_graph(module, test::parse(after));
}

TEST(DeadCode, GoesFromBodiesTooButNotWhatTheyRead) {
  EXPECT_TRUE(turns(eliminate_dead_code, R"((float x, bool c) => (float y) {
      dead = Exp(x) read = Neg(x)
      y = If(c) <then_branch = t () => (float a) { unused = Sin(dead) a = Abs(read) },
                 else_branch = e () => (float b) { b = Abs(x) }> })",
                    R"((float x, bool c) => (float y) {
      read = Neg(x)
      y = If(c) <then_branch = t () => (float a) { a = Abs(read) },
                 else_branch = e () => (float b) { b = Abs(x) }> })"));
}

TEST(FoldConstants, ComputesConstantsAndKnownSizes) {
  EXPECT_TRUE(turns(fold_constants,
                    R"((float[N, 6] x) => (float[] y) <int64 one = {1}, float h = {0.5}> {
      s = Shape(x) n = Gather(s, one) f = Cast<to = 1>(n) k = Mul(f, h)
      same = Identity(x) y = Mul(same, k) })",
                    "(float[N, 6] x) => (float[] y) <float k = {3}> { y = Mul(x, k) }"));
}

TEST(FoldConstants, InlinesTheBranchThatRuns) {
  EXPECT_TRUE(turns(fold_constants, R"((float x) => (float y) <bool c = {0}> {
      y = If(c) <then_branch = t () => (float a) { a = Neg(x) },
                 else_branch = e () => (float b) { b = Abs(x) }> })",
                    "(float x) => (float y) { y = Abs(x) }"));
}

TEST(FoldConstants, KeepsARoundingThatLiesBetweenTwoCasts) {
  const char* const graph = "(float x) => (float y) { h = Cast<to = 10>(x) y = Cast<to = 1>(h) }";
  EXPECT_TRUE(turns(fold_constants, graph, graph));
}

TEST(FoldConstants, LeavesWhatWouldGrowAndWhatWouldFail) {
  const char* const graph = R"(() => (float[] big, int64 bad)
      <int64[1] size = {100000}, int64 zero = {0}> {
      big = ConstantOfShape(size) bad = Div(zero, zero) })";
  EXPECT_TRUE(turns(fold_constants, graph, graph));
}

TEST(MergeDuplicates, MergesEqualWorkOnly) {
  EXPECT_TRUE(turns(merge_duplicates, R"((float x) => (float y)
      <float a = {2}, float b = {2}, float c = {3}> {
      p = Mul(x, a) q = Mul(x, b) r = Mul(x, c) y = Sum(p, q, r) })",
                    R"((float x) => (float y) <float a = {2}, float c = {3}> {
      p = Mul(x, a) r = Mul(x, c) y = Sum(p, p, r) })"));
}

TEST(FoldIntoConvs, TakesInABatchNormAndABias) {
  const auto fold_all = [](ir::Module& module) {
    fold_into_convs(module, [](const ir::Node&) { return false; });
  };
  EXPECT_TRUE(turns(fold_all, R"((float[1, 1, 4] x) => (float[] y)
      <float[2, 1, 1] w = {1, 2}, float[2] gain = {4, 6}, float[2] shift = {1, 1},
       float[2] mean = {1, 2}, float[2] variance = {3, 3}, float[2, 1] bias = {10, 20}> {
      c = Conv(x, w) n = BatchNormalization<epsilon = 1.0>(c, gain, shift, mean, variance)
      y = Add(n, bias) })",
                    R"((float[1, 1, 4] x) => (float[] y)
      <float[2, 1, 1] w = {2, 6}, float[2] b = {9, 15}> { y = Conv(x, w, b) })"));
}

TEST(PassManager, BlamesThePassThatBreaksTheGraph) {
  ir::Module module = test::parse("(float x) => (float y) { a = Neg(x) y = Abs(a) }");
  const Pass careless{"careless", [](ir::Module& m) { m.graph.nodes.pop_front(); }};
  EXPECT_THAT([&] { run(module, {careless}); },
              testing::ThrowsMessage<std::logic_error>(testing::HasSubstr("pass 'careless'")));
}

}  // namespace
}  // namespace narrowcast::passes
