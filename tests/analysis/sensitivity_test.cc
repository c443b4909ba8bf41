#include "analysis/sensitivity.h"

#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "analysis/counterparts.h"
#include "reference/reference.h"
#include "support.h"

namespace narrowcast::analysis {
namespace {

constexpr reference::SegmentLimits kEveryStep{.least = 1, .most = 1};

std::vector<Tensor> sample_for(const ir::Module& module) {
  std::vector<Tensor> sample;
  sample.reserve(module.inputs.size());
  for (const Port& port : module.inputs)
    sample.push_back(test::random(port.dtype, port.shape.value_or(Shape{})));
  return sample;
}

ir::ValueId id_of(const ir::Module& module, std::string_view name) {
  return static_cast<ir::ValueId>(std::ranges::find(module.values, name, &ir::Value::name) -
                                  module.values.begin());
}

// Disturbs `h`, which is computed from the input x alone, by a little. Compares the estimate of
// what that does to the sum of y's squares with a replay. With one output element, one probe is
// exact.
void expect_estimate_to_match_replay(const std::string& inputs, const std::string& constants,
                                     const std::string& nodes) {
  SCOPED_TRACE(nodes);
  const ir::Module module =
      test::parse("(" + inputs + ") => (double[] total) <int64[1] one = {1}" + constants +
                      "> { h = Neg(x) " + nodes + " total = ReduceSumSquare(y) }",
                  26);
  const std::vector<Tensor> sample = sample_for(module);
  std::vector<double> x =
      test::random(DType::kF64, sample[0].shape(), -1e-7, 1e-7).to_vector<double>();
  std::ranges::transform(x, sample[0].to_vector<double>(), x.begin(), std::plus{});
  std::vector<Tensor> disturbed = sample;
  disturbed[0] = Tensor::of(sample[0].shape(), x);

  const ir::ValueId h = id_of(module, "h");
  Pairing pairing(module.values.size(), ir::kAbsent);
  pairing[h] = h;
  TracedModules modules(module);
  modules.add(module, {h}, pairing, Rounding::kEveryNode);
  ThreadPool pool(2);
  const Loss l2;
  for (const reference::SegmentLimits limits : {reference::SegmentLimits{}, kEveryStep}) {
    Trace trace(modules, sample, disturbed, pool, limits);
    const std::vector<Tensor>& outputs = trace.tape().outputs();
    Objective objective(l2, l2.sizes(outputs));
    const double estimate = estimate_sensitivities(trace, objective, 1)[0][h];
    const double replayed = objective.measure(trace.replay(0, {&h, 1}), outputs);
    EXPECT_GT(replayed, 0);
    EXPECT_NEAR(std::sqrt(estimate / replayed), 1, 1e-3);
  }
}

TEST(Adjoints, OfElementwiseOperators) {
  for (const std::string op :
       {"Abs",   "Cos",   "Sin",  "Erf",  "Exp",      "Reciprocal", "Sigmoid",
        "Tanh",  "Tan",   "Asin", "Acos", "Atan",     "Sinh",       "Cosh",
        "Asinh", "Atanh", "Relu", "Gelu", "Softplus", "Softmax",    "LogSoftmax"}) {
    expect_estimate_to_match_replay("double[3, 5] x", "", "y = " + op + "(h)");
  }
  for (const std::string op : {"Add", "Sub", "Mul", "Div", "Max", "Min"}) {
    expect_estimate_to_match_replay("double[3, 1] x, double[5] b", "", "y = " + op + "(h, b)");
    expect_estimate_to_match_replay("double[3, 1] x, double[5] b", "", "y = " + op + "(b, h)");
  }
  expect_estimate_to_match_replay("double[7] x", "", "a = Abs(h) r = Sqrt(a) y = Pow(r, h)");
}

TEST(Adjoints, OfReductionsAndNorms) {
  for (const std::string op : {"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd"}) {
    expect_estimate_to_match_replay("double[3, 4, 2] x", "",
                                    "y = " + op + "<keepdims = 0>(h, one)");
  }
  expect_estimate_to_match_replay("double[3, 6] x, double[6] g", "",
                                  "y = LayerNormalization(h, g)");
  expect_estimate_to_match_replay("double[3, 6] x", ", int64 axis = {1}", "y = CumSum(h, axis)");
  expect_estimate_to_match_replay("double[3, 6] x", ", int64 axis = {1}",
                                  "y = CumProd<exclusive = 1>(h, axis)");
  expect_estimate_to_match_replay("double[2, 4, 4] x", "", "y = Det(h)");
}

TEST(Adjoints, OfMovement) {
  for (const char* nodes :
       {"t = Transpose(h) y = Flatten<axis = 0>(t)", "y = Concat<axis = 0>(h, x, h)",
        "y = Gather<axis = 1>(h, picks)", "y = Pad<mode = \"reflect\">(h, picks)", "y = Trilu(h)",
        "a, b = Split<axis = 1, num_outputs = 2>(h) y = Mul(a, b)"}) {
    expect_estimate_to_match_replay("double[3, 4] x", ", int64[4] picks = {1, 2, 1, 0}", nodes);
  }
}

TEST(Adjoints, OfProducts) {
  expect_estimate_to_match_replay("double[2, 3, 4] x, double[4, 5] w", "", "y = MatMul(h, w)");
  expect_estimate_to_match_replay("double[4, 5] x, double[2, 3, 4] a", "", "y = MatMul(a, h)");
  expect_estimate_to_match_replay("double[4] x, double[2, 4, 3] b", "", "y = MatMul(h, b)");
  expect_estimate_to_match_replay("double[4] x, double[2, 3, 4] a", "", "y = MatMul(a, h)");
  for (const char* nodes :
       {"y = Conv<group = 2, strides = [2, 3], pads = [1, 0, 2, 1], dilations = [1, 2]>(h, w)",
        "y = Conv<group = 2, strides = [3, 2], auto_pad = \"SAME_LOWER\">(h, w)",
        "y = ConvTranspose<strides = [2, 1], pads = [1, 0, 0, 1], output_padding = [1, 0]>(h, w)",
        "y = MaxPool<kernel_shape = [3, 2], strides = [2, 2], ceil_mode = 1>(h)",
        "y = AveragePool<kernel_shape = [3, 2], pads = [1, 1, 1, 0]>(h)",
        R"(y = Resize<mode = "linear">(h, "", scales))"}) {
    expect_estimate_to_match_replay("double[2, 4, 8, 9] x, double[4, 2, 3, 2] w",
                                    ", float[4] scales = {1, 1, 1.5, 0.6}", nodes);
  }
}

TEST(Adjoints, OfScattersAndSelections) {
  for (const std::string reduction : {"none", "add", "mul", "max"}) {
    const std::string constants = ", int64[3, 1] rows = {2, 0, 2}";
    const std::string op = "y = ScatterND<reduction = \"" + reduction + "\">";
    expect_estimate_to_match_replay("double[3, 4] x, double[3, 4] u", constants,
                                    op + "(h, rows, u)");
    expect_estimate_to_match_replay("double[3, 4] x, double[3, 4] d", constants,
                                    op + "(d, rows, h)");
  }
  expect_estimate_to_match_replay("double[5, 4] x", ", int64[1] k = {2}",
                                  "y, i = TopK<axis = 0>(h, k)");
}

TEST(Adjoints, OfTransforms) {
  for (const char* nodes :
       {"t = DFT(h, n) y = Exp(t)", "y = DFT<inverse = 1>(h)",
        "y = DFT<inverse = 1, onesided = 1>(h, n)", "y = STFT<onesided = 0>(h, step, w)"}) {
    expect_estimate_to_match_replay("double[2, 11, 2] x, double[4] w",
                                    ", int64 n = {6}, int64 step = {3}", nodes);
  }
  expect_estimate_to_match_replay("double[4] x, double[2, 11, 1] s", ", int64 step = {3}",
                                  "y = STFT(s, step, h)");
}

TEST(Adjoints, OfSampling) {
  for (const char* nodes : {"y = GridSample(h, g)", "y = GridSample(g, h)",
                            R"(y = GridSample<mode = "cubic", padding_mode = "reflection">(g, h))",
                            "y = RoiAlign<output_height = 2>(h, boxes, one)",
                            R"(y = RoiAlign<mode = "max">(h, boxes, one))",
                            R"(y = Resize<mode = "cubic", antialias = 1>(h, "", scales))"}) {
    expect_estimate_to_match_replay(
        "double[2, 3, 5, 2] x, double[2, 4, 3, 2] g",
        ", double[1, 4] boxes = {0.2, 0.4, 1.7, 4.1}, float[4] scales = {1, 1, 0.6, 2}", nodes);
  }
  expect_estimate_to_match_replay("double[1, 8, 6] x",
                                  ", int64[2] image = {3, 4}, int64[2] block = {2, 2}",
                                  "y = Col2Im(h, image, block)");
}

TEST(Adjoints, ThroughBranchesAndLoops) {
  expect_estimate_to_match_replay("double[5] x", ", bool c = {1}", R"(
    y = If(c) <then_branch = t () => (double[] a) { a = Exp(h) },
               else_branch = e () => (double[] b) { b = Identity(h) }>)");
  expect_estimate_to_match_replay("double[4, 2, 3] x, double[1, 8, 3] w, double[1, 8, 2] r", "",
                                  "y = LSTM<hidden_size = 2>(h, w, r)");
}

TEST(Adjoints, ThroughSequences) {
  expect_estimate_to_match_replay("double[4, 3] x", ", int64 two = {2}", R"(
    parts = SplitToSequence(h) third = SequenceAt(parts, two) e = Exp(third)
    more = SequenceInsert(parts, e) y = ConcatFromSequence<axis = 1>(more))");
}

// A Loop inside a branch, with a skip over both. The narrowed module has other constants, so `a`,
// `c` and `z` have errors of their own, and `s` has none.
std::string looping_graph(std::string_view a, std::string_view c, std::string_view z) {
  return fmt::format(R"((double[160, 128] x) => (double[] total)
      <int64 n = {{5}}, bool yes = {{1}}, double ka = {{{}}}, double kc = {{{}}}, double kz = {{{}}}> {{
    a = Mul(x, ka)
    t = Transpose(a)
    b = If(yes) <then_branch = g () => (double[] r) {{
        last, all = Loop(n, yes, t) <body = l (int64 i, bool go, double[] v)
            => (bool on, double[] c, double[] s) {{
          on = Identity(go) s = Sin(v) u = Add(s, t) c = Mul(u, kc) }}>
        r = Add(all, last) }},
      else_branch = e () => (double[] q) {{ q = Identity(t) }}>
    y = Mul(b, t)
    z = Mul(y, kz)
    total = ReduceSumSquare(z) }})",
                     a, c, z);
}

TEST(Sensitivity, IsWhatChangingThatNodeAloneDoesWhereverTheTapeIsCut) {
  const ir::Module original = test::parse(looping_graph("1.5", "0.5", "2.0"));
  const ir::Module narrowed = test::parse(looping_graph("1.500001", "0.500002", "2.000003"));
  const std::map<std::string, std::string> changed_alone{
      {"a", looping_graph("1.500001", "0.5", "2.0")},
      {"c", looping_graph("1.5", "0.500002", "2.0")},
      {"z", looping_graph("1.5", "0.5", "2.000003")},
      {"s", looping_graph("1.5", "0.5", "2.0")}};
  ir::ValueIds ranked;
  for (const auto& [name, graph] : changed_alone) ranked.push_back(id_of(original, name));
  TracedModules modules(original);
  modules.add(narrowed, ranked, pair_by_name(original, narrowed), Rounding::kEveryNode);
  const std::vector<Tensor> sample = sample_for(original);
  ThreadPool pool(2);
  const Loss l2;
  // The tensors are large enough to be paged out.
  for (const auto limits : {reference::SegmentLimits{}, {400'000, 900'000}, kEveryStep}) {
    Trace trace(modules, sample, sample, pool, limits);
    EXPECT_EQ(trace.tape().segment_count() > 2, limits.most < 1'000'000);
    const std::vector<Tensor>& outputs = trace.tape().outputs();
    Objective objective(l2, l2.sizes(outputs));
    const std::vector<double> estimates = estimate_sensitivities(trace, objective, 2)[0];
    for (const auto& [name, graph] : changed_alone) {
      SCOPED_TRACE(name);
      const ir::ValueId id = id_of(original, name);
      const double truth = objective.measure(
          reference::compile_precise(test::parse(graph))->run(sample, pool), outputs);
      EXPECT_EQ(truth > 0, name != "s");
      EXPECT_NEAR(estimates[id], truth, 1e-3 * truth);
      EXPECT_NEAR(objective.measure(trace.replay(0, {&id, 1}), outputs), truth, 1e-3 * truth);
    }
  }
}

TEST(Sensitivity, OfAValueCoversALongChainOfRenamedOnesBeforeIt) {
  const auto chain = [](char letter, std::string_view factor) {
    std::string nodes = fmt::format("{}0 = Mul(x, k)", letter);
    for (int i = 0; i < 200; ++i) nodes += fmt::format(" {0}{1} = Sin({0}{2})", letter, i + 1, i);
    return test::parse(
        fmt::format("(double[1] x) => (double[1] y) <double k = {{{}}}> {{ {} y = Neg({}200) }}",
                    factor, nodes, letter));
  };
  const ir::Module original = chain('a', "1.0");
  const ir::Module narrowed = chain('b', "1.1");
  const ir::ValueId y = id_of(original, "y");
  TracedModules modules(original);
  modules.add(narrowed, {y}, pair_by_name(original, narrowed), Rounding::kEveryNode);
  const std::vector sample{Tensor::of({1}, std::vector{0.05})};
  ThreadPool pool(1);
  Trace trace(modules, sample, sample, pool, kEveryStep);
  const Loss l2;
  Objective objective(l2, l2.sizes(trace.tape().outputs()));
  double right = 0.05;
  double got = 0.055;
  for (int i = 0; i < 200; ++i) {
    right = std::sin(right);
    got = std::sin(got);
  }
  EXPECT_NEAR(std::sqrt(estimate_sensitivities(trace, objective, 1)[0][y]), (got / right) - 1,
              1e-6);
}

TEST(Segments, EndWhereLittleIsAlive) {
  // Each layer has four large steps between two small ones.
  std::vector<reference::StepSize> steps(15);
  for (int32_t i = 0; i < 15; ++i) steps[i] = {i % 5 == 4 ? 10 : 1000, {}, std::min(i + 1, 14)};
  EXPECT_THAT(reference::cut_into_segments(steps, {100, 100'000}),
              testing::ElementsAre(0, 5, 10, 15));
  EXPECT_THAT(reference::cut_into_segments(steps, {100'000, 100'000}), testing::ElementsAre(0, 15));
  EXPECT_THAT(reference::cut_into_segments(std::span(steps).first(4), {100, 2000}),
              testing::ElementsAre(0, 2, 4));
}

TEST(CheckEstimates, FindsWhatFirstOrderMissedInFewMeasurements) {
  std::vector<double> truth(1000, 1e-8);
  std::vector<double> estimates = truth;
  truth[617] = INFINITY;
  truth[3] = 0.01;
  int measurements = 0;
  check_estimates(estimates, {.negligible = 1e-6}, [&](size_t first, size_t count) {
    ++measurements;
    const std::span group = std::span(truth).subspan(first, count);
    return std::reduce(group.begin(), group.end());
  });
  truth[617] = kWorstSensitivity;
  EXPECT_THAT(estimates, testing::Pointwise(testing::DoubleEq(), truth));
  EXPECT_LT(measurements, 45);
}

TEST(CheckEstimates, FindsTheWorstNodeFirstWhenMeasurementsAreLimited) {
  std::vector<double> truth(1000, 1e-3);
  truth[617] = 5;
  std::vector<double> estimates(truth.size());
  int measurements = 0;
  const auto measure = [&](size_t first, size_t count) {
    ++measurements;
    const std::span group = std::span(truth).subspan(first, count);
    return std::reduce(group.begin(), group.end());
  };
  check_estimates(estimates, {.most_measurements = 24}, measure);
  EXPECT_THAT(estimates, testing::Pointwise(testing::DoubleNear(1e-9), truth));
  EXPECT_LT(measurements, 24 + 4);
}

}  // namespace
}  // namespace narrowcast::analysis
