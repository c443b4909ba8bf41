#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace narrowcast::analysis {

/// The seconds that `work` takes.
double time_once(const std::function<void()>& work);

/// Warms each job up, then runs them in turn for about `seconds`, so that a machine's drift
/// touches all alike. It ends sooner after `most_rounds`, whose default is plenty for a median.
/// Returns each job's times, sorted.
std::vector<std::vector<double>> time_in_turn(std::span<const std::function<void()>> jobs,
                                              double seconds, int64_t most_rounds = 1000);

inline double median(const std::vector<double>& sorted) { return sorted[sorted.size() / 2]; }

}  // namespace narrowcast::analysis
