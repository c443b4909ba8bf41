#include "analysis/scores.h"

#include <algorithm>
#include <numeric>

namespace narrowcast::analysis {
namespace {

// Calls `visit(first, length)` for each row.
template <class Visit>
void for_each_row(const Tensor& tensor, const Visit& visit) {
  const int64_t length = row_length(tensor.shape());
  for (int64_t first = 0; first < tensor.size(); first += length) visit(first, length);
}

// All of a row is NaN if it has no distribution.
std::vector<double> log_probabilities(const Tensor& scores, bool are_probabilities) {
  // A probability that underflowed in 16 bits was tiny, and should cost little.
  constexpr double kLeastProbability = 1e-30;
  std::vector<double> all = scores.to_vector<double>();
  if (are_probabilities) {
    for (double& x : all) x = std::log(std::max(x, kLeastProbability));
  }
  for_each_row(scores, [&](int64_t first, int64_t length) {
    const auto row = std::span(all).subspan(first, length);
    const double top = std::ranges::max(row);
    double sum = 0;
    for (const double x : row) sum += std::exp(x - top);
    const double log_sum = std::log(sum);
    for (double& x : row) x = x - top - log_sum;
  });
  return all;
}

}  // namespace

bool rows_are_probabilities(const Tensor& scores) {
  constexpr double kTolerance = 1e-3;
  const Tensor dense = scores.contiguous(DType::kF64);
  bool all_are = row_length(scores.shape()) > 1;
  for_each_row(dense, [&](int64_t first, int64_t length) {
    const std::span row(dense.data<double>() + first, length);
    // A row of NaN says nothing.
    all_are = all_are && std::ranges::none_of(row, [](double x) { return x < 0; }) &&
              !(std::abs(std::reduce(row.begin(), row.end()) - 1) > kTolerance);
  });
  return all_are;
}

double top1_agreement(const Tensor& got, const Tensor& reference) {
  if (got.shape() != reference.shape()) return 0;
  if (got.size() == 0) return 1;
  const std::vector<double> a = got.to_vector<double>();
  const std::vector<double> b = reference.to_vector<double>();
  double agreeing_elements = 0;
  for_each_row(got, [&](int64_t first, int64_t length) {
    const std::span row(a.data() + first, length);
    const std::span expected(b.data() + first, length);
    const auto winner = [](std::span<const double> scores) {
      const bool has_nan = std::ranges::any_of(scores, [](double x) { return std::isnan(x); });
      return has_nan ? -1 : std::ranges::max_element(scores) - scores.begin();
    };
    if (winner(row) == winner(expected)) agreeing_elements += static_cast<double>(length);
  });
  return agreeing_elements / static_cast<double>(got.size());
}

Term kl_divergence(const Tensor& got, const Tensor& reference) {
  if (got.shape() != reference.shape()) return {INFINITY, 1};
  const bool are_probabilities = rows_are_probabilities(reference);
  const std::vector<double> log_p = log_probabilities(reference, are_probabilities);
  const std::vector<double> log_q = log_probabilities(got, are_probabilities);
  Term sum;
  for_each_row(reference, [&](int64_t first, int64_t length) {
    if (std::isnan(log_p[first])) return;
    double divergence = 0;
    for (int64_t i = first; i < first + length; ++i) {
      if (const double p = std::exp(log_p[i]); p > 0) divergence += p * (log_p[i] - log_q[i]);
    }
    sum.merge({std::isnan(divergence) ? INFINITY : std::max(divergence, 0.0), 1});
  });
  return sum;
}

// The divergence's Hessian is diag(1 / p) by probabilities, and diag(p) - p p' by logits.
std::vector<double> kl_probe(const Tensor& reference, Random& random) {
  const bool are_probabilities = rows_are_probabilities(reference);
  std::vector<double> p = log_probabilities(reference, are_probabilities);
  for (double& x : p) x = std::exp(x);
  std::vector<double> g = random_signs(reference.size(), random);
  for_each_row(reference, [&](int64_t first, int64_t length) {
    // Below this an absolute error, as from underflow, is far from quadratic in its cost.
    constexpr double kLeastDivisor = 1e-6;
    double sum = 0;
    for (int64_t i = first; i < first + length; ++i) sum += g[i] *= std::sqrt(p[i] / 2);
    for (int64_t i = first; i < first + length; ++i) {
      g[i] = are_probabilities ? (g[i] / std::max(p[i], kLeastDivisor)) - sum : g[i] - (p[i] * sum);
      if (!std::isfinite(g[i])) g[i] = 0;
    }
  });
  return g;
}

}  // namespace narrowcast::analysis
