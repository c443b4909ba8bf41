#pragma once

#include "analysis/calibration.h"
#include "analysis/loss.h"
#include "narrowcast/findings.h"
#include "narrowcast/progress.h"
#include "runtime/program.h"

namespace narrowcast::analysis {

/// One sample, as each of the two models takes it, with the original's results.
struct TracedSample {
  std::vector<Tensor> original_inputs;
  std::vector<Tensor> narrowed_inputs;
  std::vector<Tensor> reference;
  /// In a stream, the narrowed model's errors by output, which include what earlier samples left in
  /// its state. Empty otherwise, or if they are not finite.
  std::vector<double> stream_errors;
};

/// Shares a narrowed model's loss in strict mode out among the original's nodes, and names the
/// causes. `ranges` is a calibration of the original, and `links` are its carried outputs. `all`
/// holds the sums of all the samples, which show the outputs' parts. Returns a finding for each
/// node with a float result, in running order.
std::vector<NodeFinding> attribute_error(const ir::Module& original, const ir::Module& narrowed,
                                         const Calibration& ranges,
                                         std::span<const TracedSample> samples,
                                         const runtime::Links& links, const Loss& loss,
                                         const LossSums& all, ThreadPool& pool,
                                         const Progress& progress);

}  // namespace narrowcast::analysis
