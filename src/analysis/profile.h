#pragma once

#include <map>

#include "narrowcast/findings.h"
#include "runtime/program.h"

namespace narrowcast::analysis {

/// Adds up the time and the work of the kernels that come from each of the user's nodes.
class Profiler final : public runtime::Observer {
 public:
  struct Total {
    double seconds = 0;
    double float_multiply_adds = 0;
    double integer_multiply_adds = 0;
    double weight_bytes = 0;
    /// Of operands and results, by the power of two that a call's add up to.
    std::map<int64_t, double> other_bytes;
    bool on_reference_kernel = false;
  };

  void on_step(const runtime::Call& call, double seconds) override;

  /// Measures this machine's limits, and sets each node's mean time in `runs` beside its own.
  std::vector<NodeTime> against_limits(size_t runs, ThreadPool& pool) const;

 private:
  std::map<std::string, Total> totals_;
};

}  // namespace narrowcast::analysis
