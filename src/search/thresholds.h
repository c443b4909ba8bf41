#pragma once

#include "analysis/loss.h"
#include "search/choices.h"

namespace narrowcast::search {

/// A node whose result jumps where a layer's result crosses a level: a comparison, a rounding,
/// a detector's least score, or the choice of the best few, as a router among experts makes it. The
/// least error can flip it, and the outputs may then jump too.
struct Threshold {
  enum class Levels : uint8_t { kOne, kBothSigns, kWholeNumbers, kHalves };

  /// The node's result, and its operand that a layer computed.
  ir::ValueId result = ir::kAbsent;
  ir::ValueId scores = ir::kAbsent;
  Levels levels = Levels::kOne;
  /// The level is either a constant or a value of the run.
  Tensor constant_level;
  ir::ValueId computed_level = ir::kAbsent;
  /// Its level is the runner-up. A TopK has its values as the computed level, for their number.
  std::optional<Choice> choice;
  /// Whether it flips only as the level passes to another score, as in `x == max(x)`.
  bool is_equality = false;
  /// Where the scores are among the results of with_scores(). A computed level follows them.
  size_t place = 0;

  /// What one flip did to the outputs, in each of a few samples.
  std::vector<analysis::LossSums> flips;

  /// How far each score lies above the level that is nearest in the `reference`. Both are results
  /// of with_scores(). Empty if their shapes differ.
  std::vector<double> offsets(analysis::Outputs results, analysis::Outputs reference) const;
};

/// Those nearest to the outputs. Their places start at `first_place`. A choice among `labelled`
/// scores is left out, as it makes an output's labels and nothing else.
std::vector<Threshold> find_thresholds(const ir::Module& module, size_t first_place,
                                       const ir::ValueIds& labelled);

/// By value of `module`: whether it leads to the scores of a threshold at which a flip has added
/// more than `error` to a sample.
std::vector<bool> find_causes_of_jumps(const ir::Module& module,
                                       std::span<const Threshold> thresholds, double error);

/// A sample's inputs, and the reference's results for them with the scores.
using Probe = std::pair<std::vector<Tensor>, std::vector<Tensor>>;

/// Fills in `threshold.flips`. In each sample it moves the nearest score onto its level, and runs
/// `module` on both sides of that. So a function that is continuous there costs nothing.
void measure_flips(Threshold& threshold, const ir::Module& module, std::span<const Probe> probes,
                   const analysis::Loss& loss, ThreadPool& pool);

}  // namespace narrowcast::search
