#include "analysis/loss.h"

#include <cmath>
#include <numbers>
#include <numeric>

#include "support.h"

namespace narrowcast::analysis {
namespace {

std::vector<Tensor> rows_of(const std::vector<double>& scores) {
  return {Tensor::of({std::ssize(scores) / 3, 3}, scores)};
}

double surrogate_of(std::string_view metric, const std::vector<double>& got,
                    const std::vector<double>& reference) {
  const Loss loss(parse_metric(metric));
  return loss.surrogate(loss.measure(rows_of(got), rows_of(reference)));
}

TEST(Loss, Top1RanksByTheDivergenceOfLogitsOrOfProbabilities) {
  const double divergence = (0.5 * std::numbers::ln2) - (0.25 * std::numbers::ln2);
  EXPECT_NEAR(surrogate_of("top1", {0.25, 0.5, 0.25}, {0.5, 0.25, 0.25}), divergence, 1e-5);
  EXPECT_NEAR(surrogate_of("top1", {7, 7 + std::numbers::ln2, 7}, {std::numbers::ln2, 0, 0}),
              divergence, 1e-5);
  EXPECT_EQ(surrogate_of("top1", {NAN, 0, 0}, {2, 1, 0}), INFINITY);
}

// The ratio of the probes' mean squared response to `error`, and the surrogate.
double response_over_surrogate(std::string_view metric, const Tensor& reference,
                               const std::vector<double>& error) {
  constexpr int kProbes = 10'000;
  const Loss loss(parse_metric(metric));
  const LossSums sizes = loss.sizes({&reference, 1});
  Random random(1);  // NOLINT(*-random-generator-seed)
  double mean = 0;
  for (int count = 0; count < kProbes; ++count) {
    const Tensor probe = loss.probe({&reference, 1}, sizes, random)[0];
    mean += std::pow(std::inner_product(error.begin(), error.end(), probe.data<double>(), 0.0), 2);
  }
  std::vector<double> values = reference.to_vector<double>();
  std::ranges::transform(values, error, values.begin(), std::plus{});
  const Tensor got = Tensor::of(reference.shape(), values);
  return mean / kProbes / loss.surrogate(loss.measure({&got, 1}, {&reference, 1}));
}

TEST(Loss, AProbesMeanSquaredResponseToASmallErrorIsTheSurrogate) {
  const std::vector<double> error{1e-4, -3e-4, 2e-4, 0, 1e-4, -1e-4};
  const std::vector<double> logits{2, -1, 0.5, 0, 3, 1};
  const std::vector<double> probabilities{0.7, 0.2, 0.1, 0.05, 0.05, 0.9};
  const std::vector<double> masked{2, -1e9, 0.5, 0, 3, 1};
  const std::vector<double> on_two_scales{2e5, -0.1, 0.2, 3e5, 0.3, -0.1};
  for (const char* metric : {"l2", "top1", "kl", "cosine"}) {
    for (const std::vector<double>& reference : {logits, probabilities, masked})
      EXPECT_NEAR(response_over_surrogate(metric, rows_of(reference)[0], error), 1, 0.05) << metric;
  }
  EXPECT_NEAR(response_over_surrogate("l2", rows_of(on_two_scales)[0], error), 1, 0.05);
}

TEST(Loss, SoIsThatOfTheSpectrum) {
  std::vector<double> sound(40);
  std::vector<double> error(sound.size());
  for (int i = 0; i < std::ssize(sound); ++i) {
    sound[i] = std::sin(0.05 * i * i) + std::cos(2.0 * i);
    error[i] = 1e-6 * std::sin(1.0 + (i * i * i));
  }
  EXPECT_NEAR(response_over_surrogate("spectrum", Tensor::of({1, 40}, sound), error), 1, 0.05);
}

TEST(Loss, ANamedMetricCanStillBeCalled) {
  EXPECT_EQ(parse_metric("top1")(rows_of({1, 2, 3, 3, 2, 1}), rows_of({1, 2, 3, 1, 2, 3})), 0.5);
}

}  // namespace
}  // namespace narrowcast::analysis
