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

  /// How a module's values relate to those that have the same ids in the original.
  enum class Values : uint8_t { kSame, kChanged };

  SampleSplit(const ir::Module& original, const Samples& samples, const Metric& metric,
              ThreadPool& pool, const Progress& progress, MoreRanges more_ranges = {});

  ThreadPool& pool() const { return pool_; }
  const Progress& progress() const { return progress_; }
  const analysis::Loss& loss() const { return loss_; }
  /// A program that is measured may give their scores after the model's outputs.
  const Decisions& decisions() const { return decisions_; }

  /// Repeats of a sample are left out of all subsets.
  size_t distinct_samples() const { return subsets_.distinct.size(); }
  /// Samples that nearly repeat each other count as one here, and are never split up.
  size_t independent_samples() const { return subsets_.independent; }
  /// How many further samples make kMoreSamples times as many.
  size_t more_samples() const { return (kMoreSamples - 1) * subsets_.independent; }
  /// Every fourth sample, or the last quarter of a stream. With only one there is nothing to hold
  /// out, and this is that one.
  const Subset& held_out() const { return subsets_.held_out; }
  /// All the others. Repairs are fitted to two thirds of them, so that the rest can judge those.
  const Subset& fitting() const { return subsets_.fitting; }
  const Subset& for_repairs() const { return subsets_.for_repairs; }
  /// Both the fitting and the held-out ones.
  const Subset& all() const { return subsets_.distinct; }

  /// How nodes are ranked: by gradients on some samples, which real runs on others then correct.
  struct Ranking {
    Subset traced;
    Subset checked;
    /// See analysis::Checking.
    double tolerance = 0;
  };
  /// It traces at most `count` samples, those that no repair was fitted to first.
  Ranking for_ranking(size_t count) const;

  /// A sample, with the reference's state where outputs are carried.
  std::vector<Tensor> inputs(size_t sample) const;

  /// The merged Loss::sizes of their references, with the parts that all samples show.
  analysis::LossSums sizes(const Subset& subset) const;

  /// The original's, on an average sample.
  double multiply_adds() const;
  /// Whether runs take so long that it pays to leave out those that would hardly tell anything.
  bool is_large() const { return multiply_adds() >= 1e9; }
  /// On the fitting samples. Where the values are the same, the reference's runs usually serve.
  analysis::Calibration calibrate(const ir::Module& module, Values values) const;

  void observe(const runtime::Program& program, const Subset& subset, std::string_view stage,
               runtime::Observer& observer) const;

  // A stream runs from its start, on its own state. If a run fails, as when a NaN becomes an
  // index, the errors are infinite.

  /// On the fitting samples. Repairs overfit, so a repaired plan must fit the unseen ones alone
  /// too. A large model stops after a quarter of them if its error is then above `hopeless`.
  Measurement measure_fit(const runtime::Program& program, bool is_repaired, double hopeless) const;
  /// An upper confidence bound from all the samples, for a program that was fitted to none.
  double bound_on_all(const runtime::Program& program) const;
  double surrogate(const runtime::Program& program, const Subset& subset) const;
  /// On the held-out samples, or the first `most` of them.
  analysis::Figure judge(const runtime::Program& program, size_t most = SIZE_MAX) const;

  /// The seconds that each takes for the first sample, measured in turn.
  std::pair<double, double> time_both(const runtime::Program& first,
                                      const runtime::Program& second) const;

 private:
  /// What reading each sample once finds.
  struct Survey {
    std::vector<size_t> fingerprints;
    /// Samples that are alike share one: near repeats, or a stretch of a stream.
    std::vector<size_t> clusters;
  };

  struct Subsets {
    Subset distinct;
    size_t independent = 0;
    Subset fitting;
    Subset held_out;
    Subset for_repairs;
    Subset unseen_by_repairs;
  };

  /// Is shown a sample's loss, and the results with any decisions' scores. Says whether to go on.
  using Visitor = FunctionRef<bool(size_t sample, const analysis::LossSums&, analysis::Outputs got,
                                   analysis::Outputs reference)>;

  static Survey survey(const Samples& samples);
  static Subsets divide(const Survey& survey, bool is_stream);
  void price_thresholds(const ir::Module& original);
  /// Without the decisions' scores.
  analysis::Outputs outputs_of(analysis::Outputs results) const {
    return results.first(outputs_.size());
  }
  /// False if a run fails. Progress is reported if there is a `stage`.
  bool run(const runtime::Program& program, std::span<const size_t> subset, std::string_view stage,
           Visitor visit) const;
  /// Nothing if a run fails.
  std::optional<analysis::LossSums> total_loss(const runtime::Program& program,
                                               std::span<const size_t> subset,
                                               std::string_view stage) const;

  const Samples& samples_;
  const std::vector<Port> outputs_;
  const runtime::Links links_;
  analysis::Loss loss_;
  Decisions decisions_;
  ThreadPool& pool_;
  const Progress& progress_;
  MoreRanges more_ranges_;
  const Survey survey_;
  const Subsets subsets_;
  analysis::Calibration calibration_;
  ReferenceCache references_;
  analysis::LossSums all_sizes_;
};

}  // namespace narrowcast::search
