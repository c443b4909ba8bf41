#include "runtime/node_timer.h"

#include <chrono>

namespace narrowcast::runtime {
namespace {

struct NodeTimer final : Observer {
  NodeSeconds totals;

  void on_step(const Call& call, double seconds) override { totals[call.node.origin] += seconds; }
};

}  // namespace

NodeSeconds time_nodes(const Program& program, std::span<const Tensor> inputs, ThreadPool& pool) {
  using Clock = std::chrono::steady_clock;
  constexpr int kLeastRuns = 5;
  constexpr int kMostRuns = 1000;
  const Clock::time_point end = Clock::now() + std::chrono::milliseconds(100);
  NodeSeconds best;
  for (int run = 0; run < kLeastRuns || (run < kMostRuns && Clock::now() < end); ++run) {
    NodeTimer timer;
    program.run(inputs, pool, &timer);
    for (const auto& [origin, seconds] : timer.totals) {
      double& entry = best.try_emplace(origin, seconds).first->second;
      entry = std::min(entry, seconds);
    }
  }
  return best;
}

}  // namespace narrowcast::runtime
