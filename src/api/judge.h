#pragma once

#include "analysis/attribution.h"
#include "api/shards.h"

// What verify, explain and convert share.
namespace narrowcast {

/// The narrowest format in `model`.
Format format_of(const Model& model);
/// The budget that was given, or else the default for `format`.
double budget_of(const Judging& judging, Format format);
/// One that can be called even if none was given.
Progress progress_of(const Judging& judging);

/// What a verification keeps for an explanation.
struct Observations {
  analysis::Calibration ranges;
  /// The few samples with the largest errors in strict mode.
  std::vector<analysis::TracedSample> worst;
};

/// With `observations`, a run of `narrowed` that fails is an infinite error, and not bad input.
Tally::State tally(const Model& original, const Model& narrowed, const Samples& samples,
                   const Judging& judging, ThreadPool& pool, Observations* observations = nullptr);

Verdict conclude(const Tally::State& tally, const Model& original, const Model& narrowed,
                 const Judging& judging);

}  // namespace narrowcast
