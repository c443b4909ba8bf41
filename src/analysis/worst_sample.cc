#include "analysis/worst_sample.h"

#include <algorithm>

namespace narrowcast::analysis {

void WorstSample::add(const Term& sample) {
  consider(sample);
  if (sample.size == 0) return;
  auto& [sum, count] = sizes_[std::ilogb(sample.size)];
  sum += sample.size;
  ++count;
}

void WorstSample::merge(const WorstSample& other) {
  for (const Term& sample : other.contenders_) consider(sample);
  for (const auto& [exponent, bin] : other.sizes_) {
    sizes_[exponent].first += bin.first;
    sizes_[exponent].second += bin.second;
  }
}

void WorstSample::consider(const Term& sample) {
  const auto outdoes = [](const Term& a, const Term& b) {
    return a.error >= b.error && a.ratio() >= b.ratio();
  };
  if (std::ranges::any_of(contenders_, [&](const Term& kept) { return outdoes(kept, sample); }))
    return;
  std::erase_if(contenders_, [&](const Term& kept) { return outdoes(sample, kept); });
  contenders_.push_back(sample);
}

// A winsorised mean: no size counts for more than a hundred times the upper quartile.
double WorstSample::typical_size(bool bounded) const {
  double samples = 0;
  for (const auto& [exponent, bin] : sizes_) samples += bin.second;
  double total = 0;
  double seen = 0;
  double cap = INFINITY;
  for (const auto& [exponent, bin] : sizes_) {
    const auto [sum, count] = bin;
    total += std::min(sum, cap * count);
    seen += count;
    if (!bounded && seen >= 0.75 * samples) cap = std::min(cap, 100 * sum / count);
  }
  return total / samples;
}

double WorstSample::ratio(bool bounded) const {
  if (sizes_.empty()) return 0;
  const double typical = typical_size(bounded);
  double worst = 0;
  for (const Term& sample : contenders_)
    worst = std::max(worst, Term{sample.error, std::max(sample.size, typical)}.ratio());
  return worst;
}

}  // namespace narrowcast::analysis
