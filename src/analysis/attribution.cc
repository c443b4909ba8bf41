#include "analysis/attribution.h"

#include <algorithm>
#include <numeric>

namespace narrowcast::analysis {

void check_estimates(std::span<double> estimates, double negligible,
                     FunctionRef<double(size_t, size_t)> measure) {
  // Estimates from a few random probes, and single runs, each scatter by about a factor of two.
  constexpr double kTolerance = 4;
  constexpr size_t kParts = 4;
  std::vector<std::pair<size_t, size_t>> groups;
  if (!estimates.empty()) groups.emplace_back(0, estimates.size());
  while (!groups.empty()) {
    const auto [first, count] = groups.back();
    groups.pop_back();
    const std::span group = estimates.subspan(first, count);
    const double harm = std::min(measure(first, count), kWorstHarm);
    const double expected = std::reduce(group.begin(), group.end());
    if (harm <= kTolerance * expected) continue;
    if (count == 1 || harm <= negligible) {
      for (double& estimate : group) estimate += (harm - expected) / static_cast<double>(count);
      continue;
    }
    const size_t parts = std::min(count, kParts);
    for (size_t part = 0; part < parts; ++part) {
      const size_t start = count * part / parts;
      groups.emplace_back(first + start, (count * (part + 1) / parts) - start);
    }
  }
}

}  // namespace narrowcast::analysis
