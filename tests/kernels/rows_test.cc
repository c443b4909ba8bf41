#include "kernels/rows.h"

#include <cfloat>
#include <cmath>

#include "kernels/attention.h"
#include "kernels/pool.h"
#include "kernels/survey.h"
#include "support.h"
#include "tensor/views.h"

namespace narrowcast::kernels {
namespace {

using test::distance;
using test::random;

void normalize_exponentials(std::span<double> row) {
  double total = 0;
  for (double& x : row) total += x = std::exp(x);
  for (double& x : row) x /= total;
}

FOR_EACH_INSTRUCTION_SET(Rows);

TEST_P(Rows, SoftmaxAndLayerNormMatchTheirDefinitions) {
  ThreadPool pool(2);
  for (const int64_t length : {1, 13, 64, 700}) {
    const Tensor x = random(DType::kF32, {7, length}, -4, 6);
    std::vector<double> shares = x.to_vector<double>();
    std::vector<double> scores = shares;
    for (int64_t first = 0; first < x.size(); first += length) {
      normalize_exponentials({&shares[first], static_cast<size_t>(length)});
      const std::span row(&scores[first], length);
      double mean = 0;
      double variance = 0;
      for (const double value : row) mean += value / static_cast<double>(length);
      for (const double value : row)
        variance += std::pow(value - mean, 2) / static_cast<double>(length);
      for (double& value : row) value = (value - mean) / std::sqrt(variance + 0.25);
    }
    EXPECT_LT(distance(softmax(x, -1, pool), Tensor::of(x.shape(), shares)), 1e-6);
    EXPECT_LT(distance(normalize(x, {.epsilon = 0.25F}, pool), Tensor::of(x.shape(), scores)),
              2e-6);
  }
}

TEST_P(Rows, AttentionMatchesItsDefinitionForOneQueryOrMany) {
  constexpr int64_t kKeys = 37;
  constexpr int64_t kDepth = 70;
  ThreadPool pool(2);
  const Tensor keys = random(DType::kF32, {kKeys, kDepth});
  for (const int64_t count : {1, 29}) {
    const Tensor queries = random(DType::kF32, {count, kDepth});
    std::vector<double> expected(count * kDepth);
    for (int64_t row = 0; row < count; ++row) {
      std::vector<double> weights(kKeys);
      for (int64_t i = 0; i < keys.size(); ++i) {
        weights[i / kDepth] +=
            double{keys.data<float>()[i]} * queries.data<float>()[(row * kDepth) + (i % kDepth)];
      }
      normalize_exponentials(weights);
      for (int64_t i = 0; i < keys.size(); ++i) {
        expected[(row * kDepth) + (i % kDepth)] += weights[i / kDepth] * keys.data<float>()[i];
      }
    }
    const Tensor got = attention(queries, permuted(keys, {1, 0}), keys, std::array{ScoreStep{}},
                                 DType::kF32, pool);
    EXPECT_LT(distance(got, Tensor::of(queries.shape(), expected)), 1e-5);
  }
}

TEST_P(Rows, MaxPoolPassesOverItsPadding) {
  constexpr int64_t kChannels = 67;
  ThreadPool pool(1);
  const Window window{{3}, {2}, {2}, {1}, {1}, {0}, {2}};
  for (const DType dtype : {DType::kF32, DType::kU8}) {
    const Tensor image = random(dtype, {1, 3, kChannels}, dtype == DType::kU8 ? 0 : -200, 200);
    std::vector<double> expected = image.to_vector<double>();
    for (int64_t i = kChannels; i < 2 * kChannels; ++i)
      expected[i] = std::max(expected[i], expected[i + kChannels]);
    expected.resize(2 * kChannels);
    const Tensor got = Tensor::empty(dtype, {2, kChannels});
    pool_image(image, window, {}, got.mutable_data(), pool);
    EXPECT_EQ(got.to_vector<double>(), expected);
  }
}

TEST_P(Rows, SurveysFindOneValueInAnyPlace) {
  constexpr int64_t kCount = 37;
  for (int64_t place = 0; place < kCount; ++place) {
    for (const float odd : {INFINITY, NAN}) {
      std::vector values(kCount, -FLT_MAX);
      values[place] = odd;
      EXPECT_TRUE(are_finite(values.data(), place));
      EXPECT_FALSE(are_finite(values.data(), kCount));
      EXPECT_EQ(end_of_those_above(values.data(), place, -FLT_MAX), 0);
      EXPECT_EQ(end_of_those_above(values.data(), kCount, -FLT_MAX), place + 1);
    }
  }
}

}  // namespace
}  // namespace narrowcast::kernels
