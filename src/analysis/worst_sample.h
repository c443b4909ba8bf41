#pragma once

#include <map>
#include <vector>

#include "analysis/term.h"

namespace narrowcast::analysis {

/// Finds the largest of the samples' errors, each over the larger of its own size and the typical
/// one. That is known only at the end, so it keeps the few samples that could still be the worst.
class WorstSample {
 public:
  void add(const Term& sample);
  void merge(const WorstSample& other);
  auto fields() { return std::tie(contenders_, sizes_); }

  /// Unless sizes are `bounded`, a few huge ones do not count as typical.
  double ratio(bool bounded) const;

 private:
  void consider(const Term& sample);
  double typical_size(bool bounded) const;

  std::vector<Term> contenders_;
  /// By binary exponent: the sum of the sizes, and their number.
  std::map<int, std::pair<double, double>> sizes_;
};

}  // namespace narrowcast::analysis
