#include "rewrite/widen.h"

#include "support.h"

namespace narrowcast {
namespace {

using test::parse;
using test::same_graph;

ir::Module widened(const std::string& graph, DType wide, Rounding rounding) {
  ir::Module module = parse(graph);
  widen(module, wide, rounding);
  return module;
}

const char* const kTwoNodes =
    "(float16[2] x) => (float16[2] y) { a = Exp(x) t = Transpose(a) y = Neg(t) }";

TEST(Widen, RoundsAfterEachNodeAndMovesDataNarrow) {
  EXPECT_TRUE(same_graph(widened(kTwoNodes, DType::kF64, Rounding::kEveryNode), parse(R"(
    (float16[2] x) => (float16[2] y) {
      w = Cast<to = 11>(x) e = Exp(w) a = Cast<to = 10>(e)
      t = Transpose(a)
      v = Cast<to = 11>(t) n = Neg(v) y = Cast<to = 10>(n) })")));
}

TEST(Widen, RoundsOnlyAtTheOutputs) {
  EXPECT_TRUE(same_graph(widened(kTwoNodes, DType::kF32, Rounding::kAtCasts), parse(R"(
    (float16[2] x) => (float16[2] y) {
      w = Cast<to = 1>(x) a = Exp(w) t = Transpose(a) n = Neg(t) y = Cast<to = 10>(n) })")));
}

TEST(Widen, KeepsTheRoundingOfIndexArithmeticAlone) {
  const char* const graph = R"((float x) => (int64 n, float y) {
    a = Mul(x, x) n = Cast<to = 7>(a) h = Cast<to = 10>(x) y = Cast<to = 1>(h) })";
  EXPECT_TRUE(same_graph(widened(graph, DType::kF64, Rounding::kNone), parse(R"(
    (float x) => (int64 n, double y) {
      w = Cast<to = 11>(x) p = Mul(w, w) a = Cast<to = 1>(p) n = Cast<to = 7>(a)
      h = Cast<to = 11>(x) y = Cast<to = 11>(h) })")));
}

}  // namespace
}  // namespace narrowcast
