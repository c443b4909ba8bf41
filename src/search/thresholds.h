#pragma once

#include "analysis/loss.h"

namespace narrowcast::search {

/// A node whose result jumps where a layer's result crosses a level: a comparison, a rounding, or
/// a detector's least score. The least error can flip it, and the outputs may then jump too.
struct Threshold {
  enum class Levels : uint8_t { kOne, kBothSigns, kWholeNumbers, kHalves };

  /// The node's result, and its operand that a layer computed.
  ir::ValueId result = ir::kAbsent;
  ir::ValueId scores = ir::kAbsent;
  Levels levels = Levels::kOne;
  /// The level is either a constant or a value of the run.
  Tensor constant_level;
  ir::ValueId computed_level = ir::kAbsent;
  /// Where the scores are among the results of with_scores(). A computed level follows them.
  size_t place = 0;

  /// What one flip did to the outputs, in each of a few samples.
  std::vector<analysis::LossSums> flips;

  /// How far each score lies above the level that is nearest in the `reference`. Both are results
  /// of with_scores(). Empty if their shapes differ.
  std::vector<double> offsets(analysis::Outputs results, analysis::Outputs reference) const;
};

/// Those nearest to the outputs. Their places start at `first_place`.
std::vector<Threshold> find_thresholds(const ir::Module& module, size_t first_place);

/// A sample's inputs, and the reference's results for them with the scores.
using Probe = std::pair<std::vector<Tensor>, std::vector<Tensor>>;

/// Fills in `threshold.flips`. In each sample it moves the nearest score onto its level, and runs
/// `module` on both sides of that. So a function that is continuous there costs nothing.
void measure_flips(Threshold& threshold, const ir::Module& module, std::span<const Probe> probes,
                   const analysis::Loss& loss, ThreadPool& pool);

}  // namespace narrowcast::search
