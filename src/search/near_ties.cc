#include "search/near_ties.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "analysis/scores.h"
#include "analysis/term.h"

namespace narrowcast::search {
namespace {

constexpr size_t kClosestKept = 64;

bool fits_16_bits(double value) {
  return (std::bit_cast<uint32_t>(static_cast<float>(value)) & 0x1FFFU) == 0;
}

}  // namespace

double resolved_log(double probability) {
  const double least = fits_16_bits(probability) ? 0x1p-14 : 0x1p-120;
  return probability >= least ? std::log(probability) : NAN;
}

double resolved_logit(double probability) {
  const double highest = fits_16_bits(probability) ? 0.75 : 1 - 1e-5;
  return probability <= highest ? resolved_log(probability) - std::log1p(-probability) : NAN;
}

double most_events(double count, double weight) {
  return count + (((2 * std::sqrt(weight * count)) + 1) / weight);
}

// Noise of deviation s moves a decision across a gap of 0.4 s on average.
double NearTies::Estimate::flips() const {
  return std::min(0.4 * density * std::sqrt(variance), decisions / 2);
}

void NearTies::add(const Decision& decision) {
  // An exact tie is padding, and no matter of chance.
  if (!(decision.gap > 0)) return;
  ++decisions_;
  if (closest_.size() == kClosestKept) {
    if (decision.gap >= closest_.front().gap) return;
    std::ranges::pop_heap(closest_, {}, &Decision::gap);
    closest_.pop_back();
  }
  closest_.push_back(decision);
  std::ranges::push_heap(closest_, {}, &Decision::gap);
}

void NearTies::add_rows(const Tensor& got, const Tensor& reference) {
  constexpr int64_t kLeaders = 5;
  if (got.shape() != reference.shape()) return;
  const int64_t length = analysis::row_length(reference.shape());
  if (length < 2) return;
  const bool are_probabilities = analysis::rows_are_probabilities(reference);
  const std::vector<double> a = got.to_vector<double>();
  std::vector<double> b = reference.to_vector<double>();
  for (double& x : b) x = std::isnan(x) ? -INFINITY : x;
  const auto logit = [&](int64_t i) { return are_probabilities ? std::log(b[i]) : b[i]; };
  const auto noise = [&](int64_t i) {
    return (are_probabilities ? resolved_log(a[i]) : a[i]) - logit(i);
  };
  std::vector<int64_t> order(length);
  const int64_t leaders = std::min(length, kLeaders);
  for (int64_t first = 0; first < reference.size(); first += length) {
    std::iota(order.begin(), order.end(), first);
    std::ranges::partial_sort(order, order.begin() + leaders, std::greater{},
                              [&](int64_t i) { return b[i]; });
    analysis::Term squares;
    for (int64_t place = 1; place < leaders; ++place) {
      // Beyond this a class is masked, or plays no part.
      constexpr double kOutOfReach = 500;
      const double change = noise(order[0]) - noise(order[place]);
      if (std::isfinite(change) &&
          (place == 1 || logit(order[1]) - logit(order[place]) < kOutOfReach))
        squares.merge({change * change, 1});
    }
    add({logit(order[0]) - logit(order[1]), squares.size > 0 ? squares.ratio() : NAN,
         are_probabilities ? std::pow(b[order[0]] + b[order[1]], 2) : 1});
  }
}

void NearTies::add_probabilities(const Tensor& got, const Tensor& reference) {
  if (got.shape() != reference.shape()) return;
  const std::vector<double> a = got.to_vector<double>();
  const std::vector<double> b = reference.to_vector<double>();
  for (size_t i = 0; i < b.size(); ++i) {
    const double logit = std::log(b[i] / (1 - b[i]));
    add({std::abs(logit), std::pow(resolved_logit(a[i]) - logit, 2)});
  }
}

void NearTies::add_levels(const Tensor& got, const Tensor& reference, double level) {
  if (got.shape() != reference.shape()) return;
  const std::vector<double> a = got.to_vector<double>();
  const std::vector<double> b = reference.to_vector<double>();
  for (size_t i = 0; i < b.size(); ++i) add({std::abs(b[i] - level), std::pow(a[i] - b[i], 2)});
}

// The density comes from the k smallest gaps, whose number in a given range is Poisson.
NearTies::Estimate NearTies::estimate(double weight) const {
  if (closest_.empty()) return {};
  std::vector<Decision> closest = closest_;
  std::ranges::sort(closest, {}, &Decision::gap);
  const size_t k =
      std::min(closest.size(), std::max<size_t>(3, std::lround(std::sqrt(decisions_))));
  const double most = most_events(static_cast<double>(k), weight);

  analysis::Term variance;
  analysis::Term mass;
  for (const Decision& decision : closest) {
    if (std::isfinite(decision.squared_noise)) variance.merge({decision.squared_noise, 1});
    mass.merge({decision.mass, 1});
  }
  // One standard error of a variance, which is skewed where there are few.
  const double known = std::max(weight * variance.size, 1.0);
  const double doubt = 1 + std::sqrt(2 / known) + (4 / known);
  return {most / closest[k - 1].gap, decisions_, doubt * variance.ratio(), mass.ratio()};
}

}  // namespace narrowcast::search
