#pragma once

#include <optional>

#include "narrowcast/conversion.h"
#include "narrowcast/model.h"
#include "narrowcast/progress.h"
#include "narrowcast/samples.h"

namespace narrowcast {

struct ConvertOptions {
  Format to = Format::kAuto;
  /// The largest error allowed; default_budget(to) if absent.
  std::optional<double> budget;
  /// For Format::kAuto.
  Goal goal = Goal::kSpeed;
  int threads = 0;
  Progress progress;
};

struct Conversion {
  struct Cost {
    int64_t bytes = 0;
    /// Of one run of the first sample in fast mode.
    double seconds = 0;
  };

  /// Absent if nothing could be narrowed within the budget; `failure` then says why.
  std::optional<Model> model;
  std::string failure;
  /// "fp16", "bf16" or "int8", or "fp32" where kAuto found the original best.
  std::string format;

  double budget = 0;
  /// On the held-out samples. Without a model, they are the original's.
  ModeErrors errors;
  ModeErrors original_errors;
  size_t fitted_samples = 0;
  size_t held_out_samples = 0;

  Cost before;
  Cost after;
  /// The share of multiply-adds that have two narrow operands.
  double narrow_share = 0;
  std::vector<WideNode> wide_nodes;
  std::vector<std::string> warnings;

  bool within_budget() const { return model.has_value(); }
  /// Replaces `path` atomically. Fails if there is no model.
  void save(const std::filesystem::path& path) const;
};

/// Narrows as much of `model` as the budget allows on samples that were not used to fit it.
Conversion convert(const Model& model, const Samples& samples, const ConvertOptions& options = {});

}  // namespace narrowcast
