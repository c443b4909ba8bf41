#include "analysis/trace.h"

#include <cmath>
#include <numeric>

#include "analysis/attribution.h"
#include "reference/reference.h"
#include "support.h"
#include "tensor/views.h"

namespace narrowcast::analysis {
namespace {

// Disturbs `h`, a copy of the input x, by a little, and compares the adjoints' estimate of what
// that does to the sum of y's squares with a replay. With one output element, one probe is exact.
void expect_estimate_to_match_replay(const std::string& inputs, const std::string& constants,
                                     const std::string& nodes) {
  SCOPED_TRACE(nodes);
  const ir::Module module =
      test::parse("(" + inputs + ") => (double[] total) <int64[1] one = {1}" + constants +
                      "> { h = Neg(x) " + nodes + " total = ReduceSumSquare(y) }",
                  26);
  std::vector<Tensor> sample;
  sample.reserve(module.inputs.size());
  for (const Port& port : module.inputs) {
    sample.push_back(test::random(port.dtype, port.shape.value_or(Shape{})));
  }
  ThreadPool pool(2);
  const auto precise = reference::compile_precise(module);
  Trace trace(*precise, module.values.size(), sample, pool);

  const ir::ValueId h = module.graph.nodes[0].output();
  const Tensor& exact = trace.values().at(h)[0];
  std::vector<double> disturbed =
      test::random(DType::kF64, exact.shape(), -1e-7, 1e-7).to_vector<double>();
  std::ranges::transform(disturbed, exact.to_vector<double>(), disturbed.begin(), std::plus{});
  const Values isolated{{h, {Tensor::of(exact.shape(), disturbed)}}};

  const double estimate = std::sqrt(trace.estimate(
      {&isolated, 1},
      [&] { return std::vector{broadcast_to(Tensor::scalar(1.0), trace.outputs()[0].shape())}; },
      1)[0][h]);
  const double replayed = test::distance(trace.replay(isolated, {&h, 1})[0], trace.outputs()[0]);
  EXPECT_GT(replayed, 0);
  EXPECT_NEAR(estimate / replayed, 1, 1e-3);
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

TEST(CheckEstimates, FindsWhatFirstOrderMissedInFewMeasurements) {
  std::vector<double> truth(1000, 1e-8);
  std::vector<double> estimates = truth;
  truth[617] = INFINITY;
  truth[3] = 0.01;
  int measurements = 0;
  check_estimates(estimates, 1e-6, [&](size_t first, size_t count) {
    ++measurements;
    const std::span group = std::span(truth).subspan(first, count);
    return std::reduce(group.begin(), group.end());
  });
  truth[617] = kWorstHarm;
  EXPECT_THAT(estimates, testing::Pointwise(testing::DoubleEq(), truth));
  EXPECT_LT(measurements, 45);
}

}  // namespace
}  // namespace narrowcast::analysis
