#pragma once

#include <string_view>

#include "analysis/calibration.h"
#include "analysis/loss.h"
#include "narrowcast/progress.h"
#include "narrowcast/samples.h"
#include "runtime/program.h"
#include "search/margin.h"
#include "search/reference_cache.h"
#include "search/search.h"

namespace narrowcast::search {

/// The samples of a conversion, split by what they may be used for, with the original's reference
/// results for all.
class SampleSplit {
 public:
  /// In ascending order.
  using Subset = std::vector<size_t>;
  /// The statistics of each of a module's values on further samples, which serve only to calibrate.
  /// Those whose fingerprints are `skipped` repeat samples of the split, and must not count.
  using MoreRanges = std::function<std::vector<analysis::Statistics>(
      const ir::Module&, const std::vector<size_t>& skipped)>;

  SampleSplit(const ir::Module& original, const Samples& samples, const Metric& metric,
              ThreadPool& pool, const Progress& progress, MoreRanges more_ranges = {});

  ThreadPool& pool() const { return pool_; }
  const Progress& progress() const { return progress_; }
  bool is_stream() const { return samples_.is_stream(); }
  const analysis::Loss& loss() const { return loss_; }
  /// A program that is measured may give their scores after the model's outputs.
  const std::vector<Decision>& decisions() const { return decisions_; }

  /// Repeats of a sample are left out of all subsets.
  size_t distinct_samples() const { return distinct_; }
  /// Samples that nearly repeat each other count as one here, and are never split up.
  size_t independent_samples() const { return independent_; }
  /// How many further samples make kMoreSamples times as many.
  size_t more_samples() const { return (kMoreSamples - 1) * independent_; }
  /// Every fourth sample, or the last quarter of a stream. With only one there is nothing to hold
  /// out, and this is that one.
  const Subset& held_out() const { return held_out_; }
  /// All the others. Repairs are fitted to two thirds of them, so that the rest can judge those.
  const Subset& fitting() const { return fitting_; }
  const Subset& for_repairs() const { return for_repairs_; }
  const Subset& unseen_by_repairs() const { return unseen_by_repairs_; }

  /// A sample, with the reference's state where outputs are carried.
  std::vector<Tensor> inputs(size_t sample) const;

  /// The merged Loss::sizes of their references, with the parts that all samples show.
  analysis::LossSums sizes(const Subset& subset) const;

  analysis::Calibration calibrate(const ir::Module& module) const;

  void observe(const runtime::Program& program, const Subset& subset, std::string_view stage,
               runtime::Observer& observer) const;

  // A stream runs from its start, on its own state. If a run fails, as when a NaN becomes an
  // index, the errors are infinite.

  /// On the fitting samples. Repairs overfit, so a repaired plan must fit the unseen ones alone
  /// too.
  Measurement measure_fit(const runtime::Program& program, bool is_repaired) const;
  double surrogate(const runtime::Program& program, const Subset& subset) const;
  /// On the held-out samples.
  analysis::Figure judge(const runtime::Program& program) const;

 private:
  /// What reading each sample once finds.
  struct Survey {
    std::vector<size_t> fingerprints;
    /// Samples that are alike share one: near repeats, or a stretch of a stream.
    std::vector<size_t> clusters;
  };

  static Survey survey(const Samples& samples);
  void divide(const Subset& distinct);
  /// Adds each of `subset` to `all`, and those that no repair saw to `unseen` if that is given.
  /// False if a run fails. Progress is reported if there is a `stage`.
  bool run(const runtime::Program& program, const Subset& subset, std::string_view stage,
           Margin& all, Margin* unseen = nullptr) const;

  const Samples& samples_;
  const std::vector<Port> outputs_;
  const runtime::Links links_;
  analysis::Loss loss_;
  const std::vector<Decision> decisions_;
  ThreadPool& pool_;
  const Progress& progress_;
  MoreRanges more_ranges_;
  const Survey survey_;
  size_t distinct_ = 0;
  size_t independent_ = 0;
  Subset fitting_;
  Subset held_out_;
  Subset for_repairs_;
  Subset unseen_by_repairs_;
  ReferenceCache references_;
  analysis::LossSums all_sizes_;
};

}  // namespace narrowcast::search
