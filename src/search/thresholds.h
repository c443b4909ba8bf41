#pragma once

#include "analysis/loss.h"

namespace narrowcast::search {

/// A node whose result jumps where a layer's result crosses a level: a comparison, a rounding,
/// a detector's least score, or the choice of the best few, as a router among experts makes it. The
/// least error can flip it, and the outputs may then jump too.
struct Threshold {
  enum class Levels : uint8_t { kOne, kBothSigns, kWholeNumbers, kHalves, kRunnerUp };

  /// The node's result, and its operand that a layer computed.
  ir::ValueId result = ir::kAbsent;
  ir::ValueId scores = ir::kAbsent;
  Levels levels = Levels::kOne;
  /// The level is either a constant or a value of the run.
  Tensor constant_level;
  ir::ValueId computed_level = ir::kAbsent;
  /// For kRunnerUp: along `axis`, the last of the `chosen` scores has the next one as its level.
  int64_t axis = 0;
  int64_t chosen = 1;
  bool chooses_largest = true;
  /// Where the scores are among the results of with_scores(). A computed level follows them.
  size_t place = 0;

  /// What one flip did to the outputs, in each of a few samples.
  std::vector<analysis::LossSums> flips;

  /// How far each score lies above the level that is nearest in the `reference`. Both are results
  /// of with_scores(). Empty if their shapes differ.
  std::vector<double> offsets(analysis::Outputs results, analysis::Outputs reference) const;
};

/// Those nearest to the outputs. Their places start at `first_place`. A choice among `labelled`
/// scores is left out, as it makes an output's labels.
std::vector<Threshold> find_thresholds(const ir::Module& module, size_t first_place,
                                       const ir::ValueIds& labelled);

/// A sample's inputs, and the reference's results for them with the scores.
using Probe = std::pair<std::vector<Tensor>, std::vector<Tensor>>;

/// Fills in `threshold.flips`. In each sample it moves the nearest score onto its level, and runs
/// `module` on both sides of that. So a function that is continuous there costs nothing.
void measure_flips(Threshold& threshold, const ir::Module& module, std::span<const Probe> probes,
                   const analysis::Loss& loss, ThreadPool& pool);

}  // namespace narrowcast::search
