#include <cmath>

#include "quantize/cholesky.h"
#include "quantize/clipping.h"
#include "quantize/equalization.h"
#include "quantize/smoothing.h"
#include "quantize/weight_rounding.h"
#include "reference/reference.h"
#include "support.h"
#include "tensor/copy.h"

namespace narrowcast::quantize {
namespace {

Tensor transposed(const Tensor& matrix) { return permuted(matrix.contiguous(DType::kF64), {1, 0}); }

TEST(Cholesky, ItsFactorGivesTheMatrixBack) {
  ThreadPool pool(2);
  const Tensor x = test::random(DType::kF64, {300, 211});
  const Tensor matrix = product(transposed(x), x, pool);
  const Tensor factor = cholesky(matrix.clone(), pool);
  for (int64_t row = 0; row < 211; ++row) {
    fill(sliced(selected(factor, 0, row), 0, row + 1, 210 - row), Tensor::scalar(0.0));
  }
  EXPECT_LT(test::distance(product(factor, transposed(factor), pool), matrix), 1e-10);
}

TEST(WeightRounding, IsWithinHalfAStep) {
  ThreadPool pool(2);
  const Tensor weights = test::random(DType::kF32, {5, 64});
  for (const auto& [codes, largest, top] : {std::tuple(per_channel(DType::kI8, 7), 64, 64),
                                            std::tuple(per_channel(DType::kU8, 8), 127, 255)}) {
    const RoundedWeights rounded = round_weights(weights, codes, {}, pool);
    EXPECT_LE(test::distance(values_of(rounded, codes), weights), 0.5001 / largest);
    EXPECT_EQ(std::ranges::max(rounded.codes.to_vector<int32_t>()), top);
  }
}

TEST(WeightRounding, FeedbackLowersTheErrorOnNewCorrelatedInputs) {
  ThreadPool pool(2);
  const Tensor mixing = test::random(DType::kF64, {20, 128});
  const auto inputs = [&] { return product(test::random(DType::kF64, {2000, 20}), mixing, pool); };
  const Tensor seen = inputs();
  const Tensor fresh = inputs();
  const Tensor weights = test::random(DType::kF32, {70, 128});
  const Encoding codes = per_block(DType::kI4, 4, 32);
  const auto error = [&](const RoundingAids& aids) {
    const Tensor rounded = values_of(round_weights(weights, codes, aids, pool), codes);
    return test::distance(product(fresh, transposed(rounded), pool),
                          product(fresh, transposed(weights), pool));
  };
  EXPECT_LT(error({.gram = product(transposed(seen), seen, pool), .rows = 2000}), 0.6 * error({}));
}

TEST(Clipping, GivesUpOneExtremeOnlyForVeryManyValues) {
  const auto high_end = [](double values_in_a_bin) {
    std::vector<double> histogram(2048);
    std::fill_n(histogram.begin(), 200, values_in_a_bin);
    histogram.back() = 1;
    return 255 * clipped_map(histogram, {.high = 100}, Codec(kStaticUint8)).scale;
  };
  EXPECT_FLOAT_EQ(high_end(1), 100);
  EXPECT_THAT(high_end(1e6), testing::AllOf(testing::Gt(9.7), testing::Lt(15)));
}

TEST(Equalization, EvensOutAResidualStreamUnlessItIsAnOutput) {
  for (const std::string other : {"", ", float[] stream"}) {
    const ir::Module original = test::parse("(float[1, 1, 50] x) => (float[] y" + other + R"()
        <float[2, 1, 1] up = {100, -0.5}, float[2, 2, 1] mix = {0.5, 30, 0.001, -0.4},
         float[2] bias = {3, 0.1}, float[1, 2, 1] down = {0.01, 2}> {
          stream = Conv(x, up) branch = Conv(stream, mix, bias) sum = Add(stream, branch)
          positive = Relu(sum) y = Conv(positive, down) })");
    const std::vector inputs{test::random(DType::kF32, {1, 1, 50})};
    ThreadPool pool(1);
    const analysis::Calibration ranges(original);
    analysis::ProductInputs products(original, ranges, pool);
    const Tensor before = reference::compile_precise(original)->run(inputs, pool, &products)[0];
    ir::Module module = original;
    EXPECT_EQ(equalize_layers(module, products, true).size(), other.empty() ? 2 : 0);
    EXPECT_LT(test::distance(before, reference::compile_precise(module)->run(inputs, pool)[0]),
              1e-6);
  }
}

TEST(Equalization, EvensOutChannelsAndKeepsTheResults) {
  const ir::Module original = test::parse(R"((float[1, 1, 50] x) => (float[] y)
      <float[2, 1, 1] up = {100, -0.5}, float[2] bias = {3, 0.1},
       float[2, 1, 3] depthwise = {0.01, 0.02, -0.01, 1, 2, 3}> {
      c = Conv(x, up, bias) r = Relu(c) y = Conv<group = 2>(r, depthwise) })");
  const std::vector inputs{test::random(DType::kF32, {1, 1, 50})};
  ThreadPool pool(1);
  const auto study = [&](const ir::Module& module, const auto& then) {
    analysis::Calibration calibration(module);
    analysis::ProductInputs products(module, calibration, pool);
    reference::compile_precise(module)->run(inputs, pool, &calibration);
    Tensor y = reference::compile_precise(module)->run(inputs, pool, &products)[0];
    then(products);
    return y;
  };
  ir::Module module = original;
  const Tensor before = study(original, [&](const auto& products) {
    EXPECT_EQ(equalize_layers(module, products).size(), 1);
  });
  const Tensor after = study(module, [&](const auto& products) {
    const std::vector<double>& peaks = products.of(module.graph.nodes.back())->channels.peaks;
    EXPECT_LT(std::ranges::max(peaks) / std::ranges::min(peaks), 4);
  });
  EXPECT_EQ(test::operators_of(module), "Conv Relu Conv");
  EXPECT_LT(test::distance(before, after), 1e-6);
}

}  // namespace
}  // namespace narrowcast::quantize
