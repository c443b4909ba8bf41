#include "onnx_io/onnx_io.h"
#include "ops/builder.h"
#include "support.h"

namespace narrowcast::onnx_io {
namespace {

using test::same_graph;

const char* const kLooping = R"(
  (float16[N] x, int64 n) => (float16[] last, float16[] all) <float16 step = {15360}> {
    last, all = Loop(n, "", x) <body = b (int64 i, bool go, float16[] v)
                                      => (bool more, float16[] next, float16[] seen) {
      more = Identity(go) next = Add(v, step) seen = LeakyRelu<alpha = 0.3>(next) }> })";

TEST(RoundTrip, BytesAndTextKeepTheGraph) {
  const ir::Module module = test::parse(kLooping);
  EXPECT_TRUE(same_graph(parse(serialize(module)), module));
  EXPECT_TRUE(same_graph(parse_text(to_text(module)), module));
}

TEST(RoundTrip, KeepsSequencesAndOptionals) {
  const ir::Module module = test::parse(R"(
    (optional(seq(float[N])) maybe, float[2] x, int64 n)
        => (seq(float[]) all, optional(seq(int32[])) nothing) {
      nothing = Optional<type = seq(int32[])>()
      all = Loop(n, "", maybe) <body = b (int64 i, bool go, optional(seq(float[])) v)
                                      => (bool more, seq(float[]) next) {
        more = Identity(go) s = OptionalGetElement(v) next = SequenceInsert(s, x) }> })");
  EXPECT_EQ(module.outputs[1].dtype, optional_of(sequence_of(DType::kI32)));
  EXPECT_TRUE(same_graph(parse(serialize(module)), module));
  EXPECT_TRUE(same_graph(parse_text(to_text(module)), module));
}

TEST(RoundTrip, ScanAndSequenceMapAreWrittenAsLoops) {
  const ir::Module module = test::parse(R"((float[N, 2] x, float[2] start) => (seq(float[]) y) {
    last, sums = Scan(start, x) <num_scan_inputs = 1, body = a (float[2] s, float[2] row)
        => (float[2] next, float[2] seen) { next = Add(s, row) seen = Neg(next) }>
    rows = SplitToSequence(sums)
    y = SequenceMap(rows) <body = b (float[] p) => (float[] q) { q = Abs(p) }> })");
  const ir::Module again = parse(serialize(module));
  EXPECT_THAT(test::operators_of(again),
              testing::EndsWith("Loop SplitToSequence SequenceLength SequenceEmpty Loop"));
  EXPECT_TRUE(same_graph(parse(serialize(again)), again));
}

TEST(RoundTrip, NibblesArePackedLowFirst) {
  // 0xf8 and 0x07, as ONNX stores them.
  const ir::Module module =
      test::parse("() => (float[3] y) <int4[3] c = {248, 7}> { y = Cast<to = 1>(c) }");
  EXPECT_THAT(module.constant(module.graph.nodes[0].inputs[0])->to_vector<double>(),
              testing::ElementsAre(-8, -1, 7));
  EXPECT_TRUE(same_graph(parse(serialize(module)), module));
  EXPECT_TRUE(same_graph(parse_text(to_text(module)), module));
}

TEST(Versions, OldFormsAreReadAsTheNewestAndWrittenAsTheyWere) {
  const ir::Module old = test::parse(R"((float[4, 1] x) => (float[] y) {
    a = Slice<starts = [1], ends = [3]>(x) b = Clip<min = 0.5>(a) y = Squeeze<axes = [1]>(b) })",
                                     9);
  EXPECT_TRUE(same_graph(old, test::parse(R"((float[4, 1] x) => (float[] y)
    <int64[1] one = {1}, int64[1] three = {3}, float low = {0.5}> {
    a = Slice(x, one, three) b = Clip(a, low) y = Squeeze(b, one) })")));
  const ir::Module again = parse(serialize(old));
  EXPECT_EQ(again.opset, 9);
  EXPECT_TRUE(same_graph(again, old));
}

// The opset of a file that holds one node on bf16, made from a model of opset 11.
int64_t opset_for_bf16(ir::Op op) {
  ir::Module module{.opset = 11};
  ops::Builder builder(module);
  const ir::ValueId x = builder.add_input({"x", DType::kBF16, Shape{1, 1, 4}});
  builder.add_output("y", builder.add(op, {x, x}));
  return parse(serialize(module)).opset;
}

TEST(Versions, ExportPicksTheLowestOpsetThatHoldsTheModel) {
  EXPECT_EQ(opset_for_bf16(ir::Op::Add), 13);
  EXPECT_EQ(opset_for_bf16(ir::Op::Conv), 22);
}

TEST(Import, SortsNodesThatAreOutOfOrder) {
  EXPECT_EQ(test::operators_of(test::parse("(float x) => (float y) { y = Neg(h) h = Abs(x) }")),
            "Abs Neg");
}

TEST(Import, RefusesOperandsOfDifferentTypes) {
  EXPECT_THAT(
      test::error_of([] { test::parse("(float a, float16 b) => (float y) { y = Add(a, b) }"); }),
      testing::HasSubstr("input 1 is float16; expected float32"));
}

TEST(Export, GivesEachOutputItsDeclaredName) {
  ir::Module module = test::parse("(float x) => (float y, float z) { y = Neg(x) z = Abs(x) }");
  module.graph.outputs = {module.graph.inputs[0], module.graph.inputs[0]};
  module.graph.nodes.clear();
  EXPECT_TRUE(same_graph(
      parse(serialize(module)),
      test::parse("(float x) => (float y, float z) { y = Identity(x) z = Identity(x) }")));
}

}  // namespace
}  // namespace narrowcast::onnx_io
