#include "analysis/timing.h"

#include <algorithm>
#include <chrono>

namespace narrowcast::analysis {

double time_once(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

std::vector<std::vector<double>> time_in_turn(std::span<const std::function<void()>> jobs,
                                              double seconds, int64_t most_rounds) {
  constexpr int kLeastRounds = 3;
  for (const auto& job : jobs) job();
  std::vector<std::vector<double>> times(jobs.size());
  double spent = 0;
  for (int64_t round = 0; round < kLeastRounds || (spent < seconds && round < most_rounds);
       ++round) {
    for (size_t i = 0; i < jobs.size(); ++i) spent += times[i].emplace_back(time_once(jobs[i]));
  }
  for (auto& series : times) std::ranges::sort(series);
  return times;
}

}  // namespace narrowcast::analysis
