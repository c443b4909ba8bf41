// The kernels that have no driver of their own, each reached through a small graph.
#include <fmt/format.h>

#include "harness/driver.h"
#include "onnx_io/onnx_io.h"
#include "ops/tosa/tosa.h"

namespace narrowcast::harness {
namespace {

struct Graph {
  std::string_view name;
  /// In ONNX's textual syntax. An input whose name starts with w becomes a constant.
  std::string_view text;
};

constexpr Graph kGraphs[] = {
    {"arithmetic", R"((float[7, 531] a, float[531] b, float[7, 1] c) => (y) {
        s = Add(a, b) d = Sub(s, c) p = Mul(d, a) q = Div(p, c) m = Max(q, b) y = Min(m, s) })"},
    {"rounding", R"((float[1003] x) => (a, b, c, d, e) {
        a = Abs(x) b = Ceil(x) c = Floor(x) d = Round(x) e = Neg(x) })"},
    {"functions", R"((float[1003] x) => (a, b, c, d, e, f, g) {
        a = Exp(x) b = Log(x) c = Erf(x) d = Tanh(x) e = Sigmoid(x) f = Sqrt(x) g = Reciprocal(x) })"},
    {"activations", R"((float[1003] x) => (a, b, c, d) {
        a = Gelu(x) b = Gelu<approximate = "tanh">(x) c = HardSwish(x) s = Sigmoid(x) d = Mul(x, s) })"},
    {"casts", R"((float[1003] x, float16[77] h, bfloat16[77] b, int8[77] i) => (p, q, r, s, t) {
        e = Exp(x) p = Cast<to = 10>(e) q = Cast<to = 16>(e) r = Cast<to = 1>(h) s = Cast<to = 1>(b) t = Cast<to = 1>(i) })"},
    {"quantisation",
     R"((float[1003] x, uint8[1003] codes) => (q, d) <float s = {0.0625}, uint8 z = {101}> {
        q = QuantizeLinear(x, s, z) d = DequantizeLinear(codes, s, z) })"},
    {"ranges", R"((float[1003] x) => (scale, zero) { q, scale, zero = DynamicQuantizeLinear(x) })"},
    {"softmax", R"((float[5, 37, 131] x) => (a, b) { a = Softmax(x) b = Softmax<axis = 1>(x) })"},
    {"norms", R"((float[19, 389] x, float[389] w_gain, float[389] w_shift) => (a, b) {
        a = LayerNormalization(x, w_gain, w_shift) b = RMSNormalization(x, w_gain) })"},
    {"attention",
     R"((float[2, 3, 37, 24] q, float[2, 3, 24, 71] k, float[2, 3, 71, 40] v, float[2, 1, 1, 71] mask) => (y) <float scale = {0.03125}> {
        s = MatMul(q, k) t = Mul(s, scale) m = Add(t, mask) p = Softmax(m) y = MatMul(p, v) })"},
    {"pools", R"((float[2, 21, 13, 11] x, uint8[2, 70, 9, 9] codes) => (a, b, c) {
        a = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(x)
        b = AveragePool<kernel_shape = [3, 2], pads = [1, 0, 1, 1]>(x)
        c = MaxPool<kernel_shape = [2, 2]>(codes) })"},
    {"causal",
     R"((float[1, 2, 130, 16] q, float[1, 2, 130, 16] k, float[1, 2, 130, 16] v) => (a, b) {
        a = Attention<is_causal = 1, scale = 0.03125>(q, k, v) b = Attention<softcap = 2.0>(q, k, v) })"},
    {"integers", R"((int32[1003] a, int8[1003] b) => (y, z) <int64 unit = {16}> {
        p = Cast<to = 7>(a) q = Cast<to = 7>(b) m = Mul(p, q) s = Sub(m, p) d = Div(s, unit)
        r = Mod(s, unit) t = Add(d, r) h = Max(t, q) y = Min(h, m) z = Cast<to = 2>(s) })"},
    {"codes", R"((uint8[13, 70] a, uint8[70, 37] b) => (y) <uint8 zero = {9}> {
        y = MatMulInteger(a, b, zero, zero) })"},
    {"blocks",
     R"((float[1, 128] row, float[9, 128] rows, int4[128, 70] w4, int8[128, 70] w8, float[4, 70] ws) => (a, b, c, d) {
        u = DequantizeLinear<axis = 0, block_size = 32>(w4, ws)
        v = DequantizeLinear<axis = 0, block_size = 32>(w8, ws)
        a = MatMul(row, u) b = MatMul(rows, u) c = MatMul(row, v) d = MatMul(rows, v) })"},
    {"upsampling", R"((float[2, 19, 7, 9] x, float[19, 21, 3, 4] w) => (y) {
        y = ConvTranspose<strides = [2, 3], pads = [1, 0, 0, 1]>(x, w) })"},
};

Trial make(const Graph& graph) {
  Trial trial{onnx_io::parse_text(
      fmt::format(R"(<ir_version: 11, opset_import: ["": 23]> g {})", graph.text))};
  ir::Module& module = trial.tested;
  const ir::ValueIds ids = std::exchange(module.graph.inputs, {});
  const std::vector<Port> ports = std::exchange(module.inputs, {});
  TrialBuilder source;
  for (size_t i = 0; i < ids.size(); ++i) {
    const Fill fill =
        is_float(ports[i].dtype) ? Fill{.most = 256, .unit = 1.0 / 64} : Fill{.most = 127};
    const Tensor values = source.filled(ports[i].dtype, ports[i].shape.value_or(Shape{}), fill);
    if (ports[i].name.starts_with('w')) {
      module.values[ids[i]].constant = values;
      continue;
    }
    module.graph.inputs.push_back(ids[i]);
    module.inputs.push_back(ports[i]);
    trial.inputs.push_back(values);
    trial.operations += static_cast<double>(values.size());
  }
  trial.reference = module;
  trial.tolerance = {.relative = 2e-6, .of_peak = 2e-6};
  return trial;
}

// TOSA's fixed-point scaling, which has no spelling in ONNX: alone, and after a convolution.
constexpr std::string_view kRescale = "rescale";

Trial make_rescale() {
  constexpr int64_t kChannels = 37;
  TrialBuilder trial;
  const auto constant = [&](DType dtype, const Shape& shape, const Fill& fill) {
    return trial.constant(trial.filled(dtype, shape, fill));
  };
  const Term multipliers =
      constant(DType::kI32, {kChannels}, {.most = 1000, .unit = 1 << 20, .signs = false});
  const Term shifts = constant(DType::kI8, {kChannels}, {.most = 4, .signs = false, .offset = 35});
  const Term image = trial.input(DType::kI8, {1, 9, 7, 5}, {.most = 127});
  const Term sums = image.apply(Op::TosaCONV2D,
                                {constant(DType::kI8, {kChannels, 2, 2, 5}, {.most = 127}),
                                 constant(DType::kI32, {kChannels}, {})},
                                {{"pad", ir::Ints{0, 1, 0, 1}},
                                 {"stride", ir::Ints{1, 1}},
                                 {"dilation", ir::Ints{1, 1}},
                                 {"to", ir::number_of(DType::kI32)},
                                 {"proven", 1}});
  for (const Term x : {sums, trial.input(DType::kI32, {11, kChannels}, {.most = 30000})}) {
    const ir::Attributes attributes{{"scale32", 1},
                                    {"per_channel", 1},
                                    {"rounding_mode", ops::tosa::kDoubleRound},
                                    {"to", ir::number_of(DType::kI8)},
                                    {"proven", 1}};
    trial.output(x.apply(Op::TosaRESCALE, {multipliers, shifts}, attributes), DType::kI8);
  }
  return trial.finish(0);
}

std::string all_names() {
  std::string names = fmt::format(" {}", kRescale);
  for (const Graph& graph : kGraphs) names += fmt::format(" {}", graph.name);
  return names;
}

Recipe parse_graph(const Setting& setting) {
  if (setting.descriptor == kRescale) return make_rescale;
  const auto* graph = std::ranges::find(kGraphs, setting.descriptor, &Graph::name);
  if (graph == std::end(kGraphs)) fail("expected one of{}", all_names());
  return [graph] { return make(*graph); };
}

}  // namespace

Driver graph_driver() { return {"graph", {}, parse_graph, all_names}; }

}  // namespace narrowcast::harness
