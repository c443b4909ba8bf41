#pragma once

#include "narrowcast/conversion.h"
#include "narrowcast/engine.h"
#include "narrowcast/findings.h"
#include "narrowcast/metric.h"
#include "narrowcast/model.h"
#include "narrowcast/progress.h"
#include "narrowcast/samples.h"

namespace narrowcast {

/// How a model is measured.
struct Judging {
  /// The largest error allowed. If absent, the default for the narrowest format in the model.
  std::optional<double> budget;
  Metric metric;
  /// Zero means one for each processor that the process may use.
  int threads = 0;
  Progress progress;
  /// Other engines in which the budget must hold too, or one engine under several settings.
  /// `convert` times the first. It and `verify` give up any but the last in which the original
  /// itself is far off.
  std::vector<Engine> engines;
};

struct Verdict {
  struct Output {
    std::string name;
    ModeErrors errors;
    /// In the mode with the largest error.
    OutputDetails details;
    std::string worst_sample_label;
  };

  double budget = 0;
  /// Those of the worst output, or of the metric if there is one.
  ModeErrors errors;
  std::vector<Output> outputs;
  size_t samples = 0;
  int64_t original_bytes = 0;
  int64_t narrowed_bytes = 0;
  /// The share of the narrowed model's multiply-adds that have two narrow operands.
  double narrow_share = 0;
  std::vector<std::string> warnings;

  bool within_budget() const { return errors.worst() <= budget; }
};

/// Judges `narrowed`, from any tool, in strict and fast mode against `original`'s FP64 reference.
/// They may be the same model. The samples are for `original`.
Verdict verify(const Model& original, const Model& narrowed, const Samples& samples,
               const Judging& judging = {});

}  // namespace narrowcast
