#include "analysis/loss.h"

#include <cmath>
#include <numeric>

#include "support.h"

namespace narrowcast::analysis {
namespace {

std::vector<Tensor> rows_of(const std::vector<double>& scores) {
  return {Tensor::of({std::ssize(scores) / 3, 3}, scores)};
}

double surrogate_of(std::string_view metric, const std::vector<double>& got,
                    const std::vector<double>& reference) {
  const auto loss = Loss::of(parse_metric(metric));
  return loss->surrogate(loss->measure(rows_of(got), rows_of(reference)));
}

TEST(Loss, Top1RanksByTheDivergenceOfLogitsOrOfProbabilities) {
  const double divergence = (0.5 * std::log(2.0)) + (0.25 * std::log(0.5));
  EXPECT_NEAR(surrogate_of("top1", {0.25, 0.5, 0.25}, {0.5, 0.25, 0.25}), divergence, 1e-5);
  EXPECT_NEAR(surrogate_of("top1", {7, 7 + std::log(2.0), 7}, {std::log(2.0), 0, 0}), divergence,
              1e-5);
  EXPECT_EQ(surrogate_of("top1", {NAN, 0, 0}, {2, 1, 0}), INFINITY);
}

TEST(Loss, AProbesMeanSquaredResponseToASmallErrorIsTheSurrogate) {
  constexpr int kProbes = 20'000;
  const std::vector<double> error{1e-4, -3e-4, 2e-4, 0, 1e-4, -1e-4};
  const std::vector<double> logits{2, -1, 0.5, 0, 3, 1};
  const std::vector<double> probabilities{0.7, 0.2, 0.1, 0.05, 0.05, 0.9};
  for (const char* metric : {"l2", "top1"}) {
    for (const std::vector<double>& reference : {logits, probabilities}) {
      const auto loss = Loss::of(parse_metric(metric));
      const LossSums sizes = loss->sizes(rows_of(reference));
      Random random(1);  // NOLINT(*-random-generator-seed)
      double mean = 0;
      for (int count = 0; count < kProbes; ++count) {
        const Tensor probe = loss->probe(rows_of(reference), sizes, random)[0];
        const double response =
            std::inner_product(error.begin(), error.end(), probe.data<double>(), 0.0);
        mean += response * response / kProbes;
      }
      std::vector<double> got = reference;
      std::ranges::transform(got, error, got.begin(), std::plus{});
      EXPECT_NEAR(mean / surrogate_of(metric, got, reference), 1, 0.05) << metric;
    }
  }
}

TEST(Loss, ANamedMetricCanStillBeCalled) {
  EXPECT_EQ(parse_metric("top1")(rows_of({1, 2, 3, 3, 2, 1}), rows_of({1, 2, 3, 1, 2, 3})), 0.5);
}

}  // namespace
}  // namespace narrowcast::analysis
