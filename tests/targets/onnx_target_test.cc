#include "targets/onnx/onnx_target.h"

#include <fmt/format.h>

#include <set>

#include "backends/cpu/compile.h"
#include "backends/cpu/convolver.h"
#include "backends/cpu/fusions.h"
#include "backends/cpu/lowering.h"
#include "backends/cpu/product_plan.h"
#include "ops/quantize.h"
#include "ops/registry.h"
#include "ops/window.h"
#include "passes/passes.h"
#include "reference/reference.h"
#include "search/search_space.h"

namespace narrowcast::targets {
namespace {

using ir::Op;
using quantize::Recipe;

// Each has one node that reads weights.
constexpr const char* kLayers[] = {
    "(float[3, 5, 128] x, float[128, 24] w) => (float[] y) { y = MatMul(x, w) }",
    "(float[5, 128] x, float[24, 128] w, float[24] wb) => (float[] y) { y = Gemm<transB = 1>(x, w, "
    "wb) }",
    "(float[1, 32, 6, 6] x, float[8, 32, 2, 2] w, float[8] wb) => (float[] y) { y = Conv(x, w, wb) "
    "}",
    "(float[2, 32, 9] x, float[8, 32, 3] w) => (float[] y) { y = Conv(x, w) }",
    "(float[2, 32, 5, 5] x, float[8, 32, 1, 1] w) => (float[] y) { y = Conv<strides = [2, 2]>(x, "
    "w) }",
    R"((float[4, 9] x, float[9, 40] w) => (float[] y) {
        at = ArgMax<axis = 1, keepdims = 0>(x) y = Gather(w, at) })",
};

struct CalibratedLayer {
  static Samples samples_for(const ir::Module& module) {
    const Port& x = module.inputs[0];
    std::vector<NamedTensors> samples(8);
    for (NamedTensors& sample : samples) {
      sample[x.name] = test::random(x.dtype, x.shape.value_or(Shape{}));
    }
    return Samples::of(samples, module.inputs);
  }

  CalibratedLayer(const char* graph, const search::Target& target)
      : module(test::with_weights(graph, 22)),
        samples(samples_for(module)),
        split(module, samples, {}, pool, progress),
        space(module, target, {}, split) {}

  ir::Module module;
  Samples samples;
  ThreadPool pool{1};
  Progress progress = [](auto...) {};
  search::SampleSplit split;
  search::SearchSpace space;
};

Encoding encoding_behind(const ir::Module& module, ir::ValueId value) {
  const auto producer = std::ranges::find(module.graph.nodes, value,
                                          [](const ir::Node& node) { return node.output(); });
  if (is_half(module.dtype(value))) return half_floats(module.dtype(value));
  if (producer == module.graph.nodes.end()) return kFp32;
  if (producer->op == Op::Dequantize) return ops::encoding_of(*producer);
  const bool passes_on =
      producer->op == Op::Reshape || producer->op == Op::Transpose || producer->op == Op::Cast;
  return passes_on ? encoding_behind(module, producer->inputs[0]) : kFp32;
}

// Those of the activations and of the weights, as a reader of the file finds them.
std::pair<Encoding, Encoding> lifted_encodings(ir::Module module) {
  passes::run(module, {{"lift", passes::lift}});
  for (const ir::Node& node : module.graph.nodes) {
    if (node.op == Op::Gather) return {kFp32, encoding_behind(module, node.inputs[0])};
    if (ops::definition(node.op).role != ops::Role::kProduct) continue;
    return {encoding_behind(module, node.inputs[0]), encoding_behind(module, node.inputs[1])};
  }
  ADD_FAILURE() << "no node reads the weights: " << test::operators_of(module);
  return {};
}

// Returns the recipes that it tried.
std::set<Recipe> expect_round_trips(const OnnxTarget& target, const char* graph) {
  CalibratedLayer layer(graph, target);
  const std::vector<Tensor> inputs = layer.split.inputs(1);
  const std::vector<Recipe>& candidates = layer.space.groups().at(0).candidates;
  for (size_t i = 0; i < candidates.size(); ++i) {
    SCOPED_TRACE(fmt::format("{}, candidate {}", graph, i));
    const ir::Module written = target.write(layer.space.make(search::Plan{i})).module;
    EXPECT_EQ(lifted_encodings(written),
              std::pair(candidates[i].activations, candidates[i].weights));
    // Fast mode runs what was lifted, and strict mode the file as it is. But fast mode rounds a
    // window of several positions to 16 bits by itself.
    const bool rounds_windows = candidates[i].activations.per == Granularity::kRow &&
                                inputs[0].rank() > 2 &&
                                std::string_view(graph).find("Conv(") != std::string_view::npos;
    EXPECT_LE(test::distance(cpu::backend().simulate_strict(written)->run(inputs, layer.pool)[0],
                             reference::compile_strict(written)->run(inputs, layer.pool)[0]),
              candidates[i].output.is_half() ? 0.1
              : rounds_windows               ? 3e-3
                                             : 1e-3);
  }
  return {candidates.begin(), candidates.end()};
}

TEST(OnnxTarget, EveryRecipeIsLiftedToTheEncodingsThatItWasWrittenWith) {
  std::vector<Request> requests{{.goal = Goal::kSize}};
  for (const FormatInfo& format : kFormats) requests.push_back({.to = parse_format(format.name)});
  for (const Request& request : requests) {
    SCOPED_TRACE(name_of(request.to));
    const std::vector<RecipeRow> table = onnx_recipes(request);
    const OnnxTarget target(table, nullptr);
    std::set<Recipe> tried;
    for (const char* graph : kLayers) tried.merge(expect_round_trips(target, graph));
    for (const RecipeRow& row : table) EXPECT_TRUE(tried.contains(row.recipe));
  }
}

FOR_EACH_INSTRUCTION_SET(Int8Rows);

TEST_P(Int8Rows, AreRoundedByTheProductsThatReadThem) {
  const OnnxTarget target(onnx_recipes({.to = Format::kInt8}), nullptr);
  for (const char* rows : {"float[2, 53, 70] x", "float[1, 70] x"}) {
    const std::string graph = fmt::format(R"(({}, float[70, 90] w, float[70, 90] wt, float[90] wb,
        float[2, 53, 90] wr) => (float[] y) {{
        a = MatMul(x, w) b = Add(a, wb) g = Gelu(b) c = MatMul(x, wt)
        d = Add(c, wr) y = Mul(g, d) }})",
                                          rows);
    CalibratedLayer layer(graph.c_str(), target);
    const search::Plan plan = search::uniform_plan(layer.space.groups(), 0);
    ir::Module module = target.write(layer.space.make(plan)).module;
    const std::vector<Tensor> inputs = layer.split.inputs(1);
    EXPECT_LE(test::distance(cpu::compile(module)->run(inputs, layer.pool)[0],
                             reference::compile_strict(module)->run(inputs, layer.pool)[0]),
              1e-3);
    cpu::lower(module);
    EXPECT_EQ(test::operators_of(module), "FusedProduct FusedProduct FusedChain");
  }
}

TEST(OnnxTarget, EveryRoundingOfRowsIsPartOfItsProductsKernel) {
  const OnnxTarget target(onnx_recipes({.to = Format::kAuto}), nullptr);
  for (const char* graph : {kLayers[0], kLayers[1], kLayers[4]}) {
    CalibratedLayer layer(graph, target);
    const std::vector<Recipe>& candidates = layer.space.groups().at(0).candidates;
    for (size_t i = 0; i < candidates.size() && candidates[i].multiplies_narrow(); ++i) {
      ir::Module module = target.write(layer.space.make(search::Plan{i})).module;
      cpu::lower(module);
      EXPECT_THAT(test::operators_of(module), testing::AnyOf("FusedProduct", "Slice FusedProduct"));
      EXPECT_EQ(std::any_cast<const cpu::ProductPlan&>(module.graph.nodes.back().plan).activations,
                candidates[i].activations);
    }
  }
}

TEST(OnnxTarget, AttentionAndRecurrencesInInt16RunOnTheirKernels) {
  const OnnxTarget target(onnx_recipes({.to = Format::kInt16}), nullptr);
  for (
      const auto& [graph, fused] : {
          std::pair(R"((float[2, 9, 8] x) => (float[] y) { k = Transpose<perm = [0, 2, 1]>(x)
               s = MatMul(x, k) p = Softmax(s) y = MatMul(p, x) })",
                    Op::FusedAttention),
          std::pair(
              R"((float[5, 2, 8] x, float[2, 24, 8] w, float[2, 24, 6] wr, float[2, 48] wb) => (float[] y) {
               y = LSTM<hidden_size = 6, direction = "bidirectional">(x, w, wr, wb) })",
              Op::FusedRecurrence),
      }) {
    CalibratedLayer layer(graph, target);
    ir::Module module =
        target.write(layer.space.make(search::uniform_plan(layer.space.groups(), 0))).module;
    cpu::lower(module);
    const auto node = std::ranges::find(module.graph.nodes, fused, &ir::Node::op);
    ASSERT_NE(node, module.graph.nodes.end()) << test::operators_of(module);
    EXPECT_TRUE(node->attributes.flag(cpu::kMayRound));
    EXPECT_THAT(test::operators_of(module), testing::Not(testing::HasSubstr("uantize")));
  }
}

// The encoding that each FusedProduct multiplies, and whether it finds its result's extremes.
std::vector<std::pair<Encoding, bool>> products_of(const ir::Module& lowered) {
  std::vector<std::pair<Encoding, bool>> products;
  for (const ir::Node& node : lowered.graph.nodes) {
    if (const auto* plan = std::any_cast<cpu::ProductPlan>(&node.plan))
      products.emplace_back(plan->activations, node.outputs.size() > 1);
  }
  return products;
}

constexpr const char* kResidualBlock = R"((float[2, 32, 6, 6] x, float[32, 32, 2, 2] w1,
    float[32, 1, 1, 1] w2, float[32, 32, 3, 3] w3, float[32, 32, 2, 2] w4) => (float[] y) {
    a = Conv(x, w1) b = Relu(a) c = Conv<group = 32>(b, w2) d = Conv<pads = [1, 1, 1, 1]>(c, w3)
    e = Add(d, b) f = Relu(e) y = Conv(f, w4) })";

TEST(OnnxTarget, AConvolutionFindsTheRangeThatTheNextOneNeeds) {
  const OnnxTarget target(onnx_recipes({.to = Format::kInt8}), nullptr);
  CalibratedLayer block(kResidualBlock, target);
  ir::Module module =
      target.write(block.space.make(search::uniform_plan(block.space.groups(), 0))).module;
  cpu::lower(module);
  EXPECT_EQ(test::operators_of(module),
            "Quantize FusedProduct FusedProduct Quantize FusedProduct Quantize FusedProduct");
  EXPECT_THAT(products_of(module),
              testing::ElementsAre(std::pair(kUint8Images, false), std::pair(kFp32, true),
                                   std::pair(kUint8Images, true), std::pair(kUint8Images, false)));
}

// As a target needs them whose engine has no other.
TEST(OnnxTarget, StaticRangesKeepAChainOfConvolutionsInCodes) {
  const Recipe plain{kStaticUint8, per_channel(DType::kI8, 7)};
  Recipe clipped = plain;
  clipped.transforms = {.clipping = true, .bias_correction = true};
  const OnnxTarget target({{Nodes::kConvolutions, plain}, {Nodes::kConvolutions, clipped}},
                          nullptr);
  EXPECT_EQ(expect_round_trips(target, kLayers[2]), (std::set{plain, clipped}));

  CalibratedLayer block(kResidualBlock, target);
  ir::Module module =
      target.write(block.space.make(search::uniform_plan(block.space.groups(), 0))).module;
  cpu::lower(module);
  EXPECT_EQ(test::operators_of(module),
            "FusedChain FusedProduct FusedProduct FusedProduct FusedProduct");
}

FOR_EACH_INSTRUCTION_SET(Int8Images);

TEST_P(Int8Images, AreRoundedAsTheFileSays) {
  const OnnxTarget target(onnx_recipes({.to = Format::kInt8}), nullptr);
  // For the plain product, Winograd's method and the depthwise kernel.
  for (const char* graph : {
           R"((float[3, 5, 7, 9] x, float[19, 5, 3, 3] w) => (float[] y) {
              y = Conv<pads = [1, 2, 1, 0]>(x, w) })",
           R"((float[3, 32, 12, 12] x, float[40, 32, 3, 3] w) => (float[] y) {
              y = Conv<pads = [1, 1, 1, 1]>(x, w) })",
           R"((float[5, 19, 3, 4] x, float[19, 1, 3, 3] w) => (float[] y) {
              y = Conv<pads = [1, 1, 1, 1], group = 19>(x, w) })",
       }) {
    CalibratedLayer layer(graph, target);
    const ir::Module module = target.write(layer.space.make(search::Plan{0})).module;
    // Images with ranges and zero points of their own, in whole steps that no rounding can split.
    const Tensor x = layer.split.inputs(0)[0].clone();
    const int64_t length = x.size() / x.shape()[0];
    for (int64_t i = 0; i < x.size(); ++i) {
      float& value = x.mutable_data<float>()[i];
      const float code = i % length < 2 ? 255.0F * (i % length) : std::round(127 * (value + 1));
      const int64_t image = i / length;
      value = (code - (60.0F * image)) * (image + 1);
    }
    const std::vector inputs{x};
    EXPECT_LE(test::distance(cpu::compile(module)->run(inputs, layer.pool)[0],
                             reference::compile_strict(module)->run(inputs, layer.pool)[0]),
              1e-2)
        << graph;
  }
}

FOR_EACH_INSTRUCTION_SET(Int16Images);

TEST_P(Int16Images, MatchTheFileByWinogradsMethod) {
  using enum kernels::Winograd;
  const OnnxTarget target(onnx_recipes({.to = Format::kInt16}), nullptr);
  // An odd number of inputs, a short last panel, and tiles that overhang.
  for (const auto& [scheme, graph] : {
           std::pair(k3x3By4x4, R"((float[1, 35, 15, 14] x, float[70, 35, 3, 3] w) => (float[] y) {
              y = Conv<pads = [1, 1, 1, 1]>(x, w) })"),
           std::pair(k5By4, R"((float[1, 67, 94] x, float[70, 67, 5] w) => (float[] y) {
              y = Conv(x, w) })"),
       }) {
    SCOPED_TRACE(graph);
    CalibratedLayer layer(graph, target);
    ir::Module module = target.write(layer.space.make(search::Plan{0})).module;
    const std::vector<Tensor> inputs = layer.split.inputs(1);
    // The results' standard deviation is 6, and a typical term is 0.3.
    EXPECT_LE(test::distance(cpu::compile(module)->run(inputs, layer.pool)[0],
                             reference::compile_strict(module)->run(inputs, layer.pool)[0]),
              0.1);

    cpu::lower(module);
    ASSERT_EQ(test::operators_of(module), "FusedProduct");
    const ir::Node& node = module.graph.nodes[0];
    const auto& plan = std::any_cast<const cpu::ProductPlan&>(node.plan);
    const cpu::Convolver convolver(plan, node.attributes, DType::kF32);
    const Window window =
        ops::window(node.attributes, inputs[0].shape().from(2), plan.weights.shape().from(2));
    EXPECT_TRUE(convolver.panels().rounds_rows());
    EXPECT_EQ(kernels::choose_winograd(window, 1, convolver.panels()), scheme);
  }
}

TEST(OnnxTarget, WeightsWithAShortLastBlockStayPacked) {
  const char* graph = "(float[3, 5, 100] x, float[100, 24] w) => (float[] y) { y = MatMul(x, w) }";
  const Recipe recipe{.weights = per_block(DType::kI4, 4, 32)};
  const OnnxTarget target({{Nodes::kWithWeights, recipe}}, nullptr);
  EXPECT_EQ(expect_round_trips(target, graph), std::set{recipe});

  CalibratedLayer layer(graph, target);
  ir::Module module = target.write(layer.space.make(search::Plan{0})).module;
  cpu::lower(module);
  ASSERT_EQ(test::operators_of(module), "Pad FusedProduct");
  EXPECT_TRUE(std::any_cast<const cpu::ProductPlan&>(module.graph.nodes[1].plan).blocks);
}

TEST(OnnxTarget, ANewBlockSizeTakesOneRow) {
  const Recipe recipe{.weights = per_block(DType::kI4, 4, 64)};
  const OnnxTarget target({{Nodes::kWithWeights, recipe}}, nullptr);
  EXPECT_EQ(expect_round_trips(target, kLayers[0]), std::set{recipe});

  CalibratedLayer layer(kLayers[0], target);
  ir::Module module = target.write(layer.space.make(search::Plan{0})).module;
  cpu::lower(module);
  ASSERT_EQ(test::operators_of(module), "FusedProduct");
  const auto& plan = std::any_cast<const cpu::ProductPlan&>(module.graph.nodes[0].plan);
  EXPECT_EQ(plan.blocks.value_or(kernels::BlockWeights{}).block, 64);
}

}  // namespace
}  // namespace narrowcast::targets
