#pragma once

#include "analysis/loss.h"
#include "analysis/trace.h"

// A node's sensitivity is what its own error, with none from upstream, adds to a loss's surrogate.
// Gradients estimate all nodes at once, and real runs correct what first order gets wrong.
namespace narrowcast::analysis {

/// Stands in for an infinite sensitivity, so that sensitivities can be added up and compared.
inline constexpr double kWorstSensitivity = 1e6;

/// A loss's surrogate over the samples that are traced.
class Objective {
 public:
  /// `sizes` are the merged Loss::sizes of those samples.
  Objective(const Loss& loss, LossSums sizes);

  /// Makes an output's errors count `gain` times as large.
  void magnify(size_t output, double gain) { gains_[output] = gain; }

  /// What one sample adds.
  double measure(Outputs got, Outputs reference) const;
  /// The next of a sequence that is the same every time, so that a conversion is repeatable.
  std::vector<Tensor> probe(Outputs reference);

 private:
  Loss loss_;
  LossSums sizes_;
  std::vector<double> gains_;
  Random random_;
};

/// By narrowed module, and by the original's value id.
using Sensitivities = std::vector<std::vector<double>>;

/// Is shown each ranked value's local result while that is in memory.
using LocalResultVisitor =
    std::function<void(ir::ValueId, const Tensor& local, const Tensor& reference)>;

/// First-order estimates for the ranked values in one sample, from `probes` backward passes. They
/// leave out elements that are not finite. One segment of the trace is in memory at a time.
Sensitivities estimate_sensitivities(Trace& trace, Objective& objective, int probes,
                                     const LocalResultVisitor& visit = {});

/// Estimates from a few random probes, and single runs, each scatter by about a factor of two.
inline constexpr double kUsualScatter = 4;

struct Checking {
  /// A group with less sensitivity than this is not split.
  double negligible = 0;
  /// Nor is one that has no more than this many times what its estimates explain.
  double tolerance = kUsualScatter;
  /// After about this many, a group's excess is spread over its nodes.
  int64_t most_measurements = INT64_MAX;
};

/// Corrects the `estimates` of some nodes. `measure` gives the true sensitivity of a group, by
/// position. Errors from different nodes are close to independent, so their sensitivities add up,
/// and finding k underestimated nodes among n takes about k log n measurements. The worst groups
/// come first.
void check_estimates(std::span<double> estimates, Checking checking,
                     FunctionRef<double(size_t first, size_t count)> measure);

}  // namespace narrowcast::analysis
