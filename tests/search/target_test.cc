#include "search/target.h"

#include "backends/cpu/lowering.h"
#include "ops/quantize.h"
#include "search/narrow.h"

namespace narrowcast::search {
namespace {

using ir::Op;

// A device with no floats, as an NPU is: 8 bits where they do, and otherwise 16.
class IntegerOnlyTarget final : public Target {
 public:
  std::optional<Offer> recipes(const CalibratedModule&, const ir::Node& node) const override {
    const auto in = [&](DType dtype) -> Recipe {
      const Encoding activations{dtype, stored_bits(dtype), Granularity::kTensor};
      return {activations, per_channel(dtype, stored_bits(dtype)), activations};
    };
    if (node.op != Op::MatMul) return Offer{.fallback = in(DType::kI16)};
    return Offer{{in(DType::kI8)}, in(DType::kI16), {node.inputs[1]}};
  }

  Written write(const ir::Module& module) const override { return {module, 0}; }
};

// The bits of each node's operands, which must all be quantised alike.
std::map<std::string, int> bits_by_node(const ir::Module& module) {
  std::map<ir::ValueId, int> bits_of;
  std::map<std::string, int> by_node;
  for (const ir::Node& node : module.graph.nodes) {
    if (node.op == Op::Dequantize) bits_of[node.output()] = ops::encoding_of(node).bits;
    if (node.op == Op::Quantize || node.op == Op::Dequantize) continue;
    by_node[node.name] = bits_of[node.inputs.front()];
    EXPECT_EQ(bits_of[node.inputs.back()], by_node[node.name]) << node.name;
  }
  return by_node;
}

TEST(Target, NeedNotHaveFp32) {
  // The last node takes back most of what `plus` and `minus` make, which magnifies their errors.
  ir::Module module = test::with_weights(R"(
      (float[8, 32] x, float[32, 32] w1, float[32, 32] w2, float[32, 32] w3) => (float[] y) {
        [first] h = MatMul(x, w1) [plus] a = MatMul(h, w2) [minus] b = MatMul(h, w3)
        [difference] y = Sub(a, b) })");
  const auto weights_of = [&](size_t node) {
    return module.constant(module.graph.nodes[node].inputs[1])->mutable_data<float>();
  };
  for (int i = 0; i < 32 * 32; ++i) weights_of(2)[i] = weights_of(1)[i] + (weights_of(2)[i] / 30);

  // Ever smaller copies of one batch, so that no held-out sample is clipped.
  std::vector<float> batch = test::random(DType::kF32, {8, 32}).to_vector<float>();
  std::vector<NamedTensors> given(16);
  for (NamedTensors& sample : given) {
    for (float& x : batch) x *= 0.99F;
    sample["x"] = Tensor::of({8, 32}, batch);
  }
  const Samples samples = Samples::of(given, module.inputs);
  ThreadPool pool(1);
  const Progress progress = [](auto...) {};
  const SampleSplit split(module, samples, {}, pool, progress);
  const auto narrowed_within = [&](double budget) {
    const auto outcome = narrow(module, {.to = Format::kInt8}, budget, split, IntegerOnlyTarget());
    const auto* narrowed = std::get_if<Narrowed>(&outcome);
    EXPECT_TRUE(!narrowed || narrowed->errors.worst() <= budget);
    return narrowed ? bits_by_node(narrowed->module) : std::map<std::string, int>();
  };
  const auto bits = [](int first, int others) {
    return std::map<std::string, int>{
        {"first", first}, {"plus", others}, {"minus", others}, {"difference", 16}};
  };
  EXPECT_EQ(narrowed_within(10), bits(8, 8));
  EXPECT_EQ(narrowed_within(0.05), bits(8, 16));
  EXPECT_EQ(narrowed_within(0.005), bits(16, 16));
  EXPECT_THAT(narrowed_within(1e-5), testing::IsEmpty());
}

}  // namespace
}  // namespace narrowcast::search
