#include "narrowcast/narrowcast.h"
#include "support.h"

namespace narrowcast {
namespace {

using testing::HasSubstr;

// Its square overflows fp16 for the samples below, though its result does not.
const char* const kHypotenuse = R"(<ir_version: 8, opset_import: ["": 17]>
  g (float[N, 2] x) => (float[N, 1] y) <float[2, 2] w = {0.6, 0.8, -0.8, 0.6}, int64[1] last = {1}> {
    [turn] t = MatMul(x, w) [square] s = Mul(t, t) [total] u = ReduceSum(s, last)
    [root] y = Sqrt(u) })";

TEST(Library, ExplainsConvertsVerifiesAndRuns) {
  const Model model = Model::from_text(kHypotenuse);
  std::vector<NamedTensors> data(16);
  for (NamedTensors& sample : data) sample["x"] = test::random(DType::kF32, {5, 2}, -900, 900);
  const Samples samples = Samples::of(data, model.inputs());

  const Explanation naive = explain(model, Format::kFp16, samples);
  EXPECT_FALSE(naive.verdict.within_budget());
  const NodeFinding& first = naive.nodes.at(naive.causes.at(0));
  EXPECT_EQ(first.name, "square");
  EXPECT_EQ(first.cause, Cause::kOverflow);
  EXPECT_THAT(first.detail, HasSubstr("fp16 ends at 65,504"));

  const Conversion conversion = convert(model, samples, {.to = Format::kFp16});
  ASSERT_TRUE(conversion.within_budget());
  EXPECT_EQ(conversion.narrowing.narrow_share, 1);
  EXPECT_EQ(conversion.narrowing.repairs.size(), 1);
  EXPECT_THAT(conversion.narrowing.wide_nodes, testing::IsEmpty());

  const Model narrowed = conversion.model.value_or(model);
  EXPECT_TRUE(verify(model, narrowed, samples).within_budget());
  const NamedTensors triangle{{"x", Tensor::of<float>({1, 2}, {300, 400})}};
  EXPECT_NEAR(Session(narrowed, {Mode::kStrict}).run(triangle)[0].to_vector<double>()[0], 500, 0.5);
}

TEST(Library, RunsSequencesAndOptionals) {
  const Session session(Model::from_text(R"(<ir_version: 8, opset_import: ["": 18]>
    g (seq(float[N]) s, optional(float[1]) o) => (seq(float[N]) t, optional(float[1]) p) {
      t = SequenceErase(s) p = Identity(o) })"));
  const Tensor first = Tensor::of<float>({2}, {1, 2});
  const Tensor both = Tensor::sequence(DType::kF32, {first, Tensor::of<float>({1}, {3})});
  const std::vector<Tensor> results = session.run(std::array{both, Tensor{}});
  EXPECT_EQ(results[0], Tensor::sequence(DType::kF32, {first}));
  EXPECT_NE(results[0].items()[0].storage(), first.storage());
  EXPECT_FALSE(results[1]);
  EXPECT_THAT(test::error_of([&] { results[0].to_vector<float>(); }), HasSubstr("got a sequence"));
}

TEST(Budgets, AreReadAsUsersWriteThem) {
  EXPECT_DOUBLE_EQ(parse_budget("5%"), 0.05);
  EXPECT_DOUBLE_EQ(parse_budget(" 0.5 % "), 0.005);
  EXPECT_DOUBLE_EQ(parse_budget("1e-3"), 0.001);
  EXPECT_THAT(test::error_of([] { parse_budget("5"); }), HasSubstr("write 5%"));
  for (const char* text : {"", "%", "-1%", "nan", "0,5%", "five"}) {
    EXPECT_THAT(test::error_of([&] { parse_budget(text); }), HasSubstr("is not a budget"));
  }
}

}  // namespace
}  // namespace narrowcast
