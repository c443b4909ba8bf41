#include "narrowcast/narrowcast.h"
#include "support.h"

namespace narrowcast {
namespace {

// `level` moves all of a row's logits alike, which changes no class. `contrast` moves them apart.
Model classifier(const std::string& contrast, const std::string& level) {
  return Model::from_text(R"(<ir_version: 8, opset_import: ["": 17]>
    g (float[N, 4] x, float[N, 1] m) => (float[N, 4] y) <float a = {)" +
                          contrast + "}, float b = {" + level + R"(}> {
      [contrast] s = Mul(x, a) [level] t = Mul(m, b) y = Add(s, t) })");
}

class Metrics : public testing::Test {
 protected:
  static Samples samples_for(const Model& model) {
    std::vector<NamedTensors> data(4);
    for (NamedTensors& sample : data) {
      sample["x"] = test::random(DType::kF32, {8, 4});
      sample["m"] = test::random(DType::kF32, {8, 1});
    }
    return Samples::of(data, model.inputs());
  }

  const Model original_ = classifier("1.0", "1.0");
  const Model narrowed_ = classifier("1.01", "1.2");
  const Samples samples_ = samples_for(original_);
  const Metric constant_ = [](auto, auto) { return 0.25; };
};

TEST_F(Metrics, RankOneModelDifferently) {
  const auto first_cause = [this](const Metric& metric) {
    const Explanation found = explain(original_, narrowed_, samples_, {.metric = metric});
    EXPECT_GT(found.nodes.at(found.causes.at(0)).share, 0.9);
    return found.nodes.at(found.causes.at(0)).name;
  };
  EXPECT_EQ(first_cause(parse_metric("l2")), "level");
  EXPECT_EQ(first_cause(parse_metric("top1")), "contrast");
  EXPECT_EQ(first_cause(constant_), "level");
}

TEST_F(Metrics, TalliesMergeOnlyIfTheirsAreTheSame) {
  const auto tally = [this](const Metric& metric) {
    return Tally::from_bytes(
        Tally::of(original_, narrowed_, samples_, {.metric = metric}).to_bytes());
  };
  const Tally both = tally(constant_).merged(tally(constant_));
  EXPECT_EQ(both.verdict(original_, narrowed_).errors.strict, 0.25);
  EXPECT_THAT(test::error_of([&] { tally({}).merged(tally(parse_metric("top1"))); }),
              testing::HasSubstr("different metrics: l2 and top1"));
  EXPECT_THAT(test::error_of([&] { both.merged(tally(parse_metric("top1"))); }),
              testing::HasSubstr("different metrics: a function and top1"));
}

}  // namespace
}  // namespace narrowcast
