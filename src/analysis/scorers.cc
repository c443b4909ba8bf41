#include "analysis/scorers.h"

#include <algorithm>

#include "analysis/scores.h"
#include "analysis/spectrum.h"

namespace narrowcast::analysis {
namespace {

bool has_vectors(const Tensor& x) { return is_float(x.dtype()) && row_length(x.shape()) > 1; }
bool has_signals(const Tensor& x) {
  return is_float(x.dtype()) && row_length(x.shape()) >= kShortestSignal;
}

// A count of changed rows has no gradient, so it ranks by the KL divergence.
Score top1(const Tensor& got, const Tensor& reference) {
  const int64_t count = reference.size() / row_length(reference.shape());
  const auto rows = static_cast<double>(count);
  return {{std::round(rows * (1 - top1_agreement(got, reference))), rows},
          kl_divergence(got, reference)};
}

template <Term (*kDistance)(const Tensor&, const Tensor&)>
Score ranked_as_it_is(const Tensor& got, const Tensor& reference) {
  const Term term = kDistance(got, reference);
  return {term, term};
}

// Over the measured elements of one row.
double row_product(const std::vector<double>& a, const std::vector<double>& b,
                   const Comparison& values, int64_t first, int64_t length) {
  double sum = 0;
  for (int64_t i = first; i < first + length; ++i) sum += values.is_measured(i) ? a[i] * b[i] : 0;
  return sum;
}

// A row of zeros is like another of zeros, and at right angles to the rest.
Term cosine_distance(const Tensor& got, const Tensor& reference) {
  const Comparison values(got, reference);
  if (!values.fault.empty()) return {INFINITY, 1};
  const int64_t length = row_length(reference.shape());
  Term sum;
  for (int64_t first = 0; first < reference.size(); first += length) {
    const double a = std::sqrt(row_product(values.got, values.got, values, first, length));
    const double b =
        std::sqrt(row_product(values.reference, values.reference, values, first, length));
    const double both = row_product(values.got, values.reference, values, first, length);
    const double cosine = a > 0 && b > 0 ? std::min(both / a / b, 1.0) : a == b ? 1 : 0;
    sum.merge({1 - cosine, 1});
  }
  return sum;
}

// 1 - cosine is half the square of the relative error across the row's direction.
std::vector<double> cosine_probe(const Tensor& reference, Random& random) {
  const Comparison values(reference, reference);
  const std::vector<double>& x = values.reference;
  const int64_t length = row_length(reference.shape());
  std::vector<double> g = random_signs(reference.size(), random);
  for (int64_t first = 0; first < reference.size(); first += length) {
    const double squares = row_product(x, x, values, first, length);
    const double along = row_product(g, x, values, first, length) / squares;
    for (int64_t i = first; i < first + length; ++i) {
      g[i] = (g[i] - (along * x[i])) / std::sqrt(2 * squares);
      if (!std::isfinite(g[i])) g[i] = 0;
    }
  }
  return g;
}

constexpr std::string_view kClasses = "rows of two or more scores";

constexpr Scorer kScorers[] = {
    {.name = "top1",
     .description = "the share of its rows whose largest element moves",
     .kind = Scorer::Kind::kShare,
     .reads_first_only = true,
     .reads_classes = true,
     .suits = has_vectors,
     .needs = kClasses,
     .score = top1,
     .probe = kl_probe},
    {.name = "cosine",
     .description = "the mean of 1 - cosine over its rows",
     .kind = Scorer::Kind::kMean,
     .reads_first_only = false,
     .reads_classes = false,
     .suits = has_vectors,
     .needs = "rows of two or more floats",
     .score = ranked_as_it_is<cosine_distance>,
     .probe = cosine_probe},
    {.name = "kl",
     .description = "its rows' mean KL divergence, where 1% is 0.01 nats",
     .kind = Scorer::Kind::kMean,
     .reads_first_only = true,
     .reads_classes = true,
     .suits = has_vectors,
     .needs = kClasses,
     .score = ranked_as_it_is<kl_divergence>,
     .probe = kl_probe},
    {.name = "spectrum",
     .description = "the magnitudes of its spectrogram",
     .kind = Scorer::Kind::kRoot,
     .reads_first_only = true,
     .reads_classes = false,
     .suits = has_signals,
     .needs = "signals of 16 or more floats",
     .score = ranked_as_it_is<spectral_distance>,
     .probe = spectrum_probe},
};

}  // namespace

std::span<const Scorer> scorers() { return kScorers; }

}  // namespace narrowcast::analysis
