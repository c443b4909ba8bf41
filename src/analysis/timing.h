#pragma once

#include <functional>
#include <map>
#include <span>
#include <vector>

#include "runtime/program.h"

namespace narrowcast::analysis {

/// The seconds that `work` takes.
double time_once(const std::function<void()>& work);

/// Warms each job up, then runs them in turn for about `seconds`, so that a machine's drift
/// touches all alike. Returns each job's times, sorted.
std::vector<std::vector<double>> time_in_turn(std::span<const std::function<void()>> jobs,
                                              double seconds);

/// Adds up the time of the kernels that come from each of the user's nodes.
class Profiler final : public runtime::Observer {
 public:
  void on_step(const runtime::Call& call, double seconds) override {
    totals_[call.node.origin] += seconds;
  }
  const std::map<std::string, double>& totals() const { return totals_; }

 private:
  std::map<std::string, double> totals_;
};

inline double median(const std::vector<double>& sorted) { return sorted[sorted.size() / 2]; }

}  // namespace narrowcast::analysis
