#include "narrowcast/graph_builder.h"

#include "narrowcast/idx.h"
#include "narrowcast/session.h"
#include "support.h"

namespace narrowcast {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Value = GraphBuilder::Value;

TEST(GraphBuilder, MakesAModelThatRunsAndSurvivesSaving) {
  GraphBuilder g;
  const Value x = g.input({"x", DType::kF32, Shape{kDynamic, 2}, {"batch"}});
  const Value turned = g.op("Transpose", {x}, {{"perm", {1, 0}}});
  const std::vector<Value> rows = g.op(2, "Split", {turned}, {{"axis", 0}});
  const Value leaky = g.op("LeakyRelu", {rows[1]}, {{"alpha", 0.5}});
  const Value capped = g.op("Clip", {leaky, {}, g.scalar(3)});
  const Value padded = g.op("Pad", {capped, g.ints({0, 0, 0, 1})}, {{"mode", "edge"}});
  g.output("y", g.op("Cast", {padded}, {{"to", DType::kI32}}));
  EXPECT_EQ(rows[0].shape(), (Shape{1, kDynamic}));

  const Model model = g.build();
  EXPECT_EQ(model.inputs()[0].describe_type(), "float32 [batch, 2]");
  const NamedTensors inputs{{"x", Tensor::of<float>({2, 2}, {1, -4, 2, 8})}};
  for (const Model& either : {model, Model::from_bytes(model.to_bytes())}) {
    EXPECT_EQ(Session(either).run(inputs)[0], Tensor::of<int32_t>({1, 3}, {-2, 3, 3}));
  }
}

TEST(GraphBuilder, RefusesValuesThatAreNotItsOwn) {
  GraphBuilder g;
  const Value foreign = GraphBuilder().scalar(1);
  EXPECT_EQ(foreign.dtype(), DType::kF32);
  EXPECT_THAT(test::error_of([&] { g.op("Neg", {foreign}); }), HasSubstr("another builder"));
  EXPECT_THAT(test::error_of([&] { g.output("y", {}); }), HasSubstr("needs a value"));
  EXPECT_THAT(test::error_of([&] { g.dequantize({}); }), HasSubstr("codes is missing"));
  EXPECT_THAT(test::error_of([&] { g.scalar(256, DType::kU8); }), HasSubstr("cannot hold 256"));
}

TEST(GraphBuilder, MultipliesMinMaxCodesFromAnIdxFile) {
  using namespace std::string_view_literals;
  const Tensor weights = parse_idx("\0\0\x08\x02\0\0\0\x02\0\0\0\x01\x00\xff"sv);
  GraphBuilder g;
  const Value x = g.input({"x", DType::kF32, Shape{1, 2}});
  // Both steps are 1, and the zero codes are 5 and 55.
  const auto rows = g.quantize_v2(x, {g.scalar(-5), g.scalar(250)});
  const auto sums = g.quantized_matmul(rows, {g.constant(weights), {g.scalar(-55), g.scalar(200)}});
  g.output("codes", rows.codes);
  g.output("sums", sums.codes);
  g.output("y", g.dequantize(g.requantize(sums, {g.scalar(0), g.scalar(1020)})));
  const auto results =
      Session(g.build()).run(NamedTensors{{"x", Tensor::of<float>({1, 2}, {-3.5, 2.5})}});
  EXPECT_THAT(results[0].to_vector<int>(), ElementsAre(1, 8));
  EXPECT_THAT(results[1].to_vector<int>(), ElementsAre((-4 * -55) + (3 * 200)));
  EXPECT_THAT(results[2].to_vector<float>(), ElementsAre(820));
}

}  // namespace
}  // namespace narrowcast
