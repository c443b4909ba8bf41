#pragma once

#include <map>
#include <optional>

#include "narrowcast/shards.h"

namespace narrowcast {

struct Conversion {
  struct Cost {
    int64_t bytes = 0;
    /// Of one run of the first sample, or of one token of a language model.
    double seconds = 0;
  };

  /// Where the times were taken.
  struct Machine {
    std::string engine;
    std::string processor;
    int threads = 0;

    std::string describe() const;
  };

  /// What became of a language model.
  struct Language {
    /// The contents of its configuration and its tokenizer's files, by name.
    std::map<std::string, std::string> files;
    std::map<int, int64_t> weights_by_bits;
    /// In a Generator: "fp32", "fp16" or "int8".
    std::string activations;
    std::string cache;
    /// Zero if the output head is not screened.
    int screen_bits = 0;
  };

  /// What a model for TOSA or C takes. `after.bytes` are its file's, or its constants' in flash.
  struct Device {
    struct Plan;

    int64_t multiply_adds = 0;
    /// Only C has a plan of its memory.
    std::optional<int64_t> arena_bytes;
    std::shared_ptr<const Plan> plan;
  };

  /// For TOSA or C, one that computes the same bits from the original's inputs.
  /// Absent if nothing could be narrowed within the budget; `failure` then says why.
  std::optional<Model> model;
  std::string failure;

  double budget = 0;
  /// On the held-out samples. Infinite if there is no model.
  ModeErrors errors;
  /// For a large fp32 model that was narrowed, perhaps on only the first of them.
  ModeErrors original_errors;
  size_t fitted_samples = 0;
  size_t held_out_samples = 0;
  /// Those beyond the search's, which only widened the ranges.
  size_t calibrating_samples = 0;
  /// How many times its measured error a plan was taken to have, for want of more samples.
  double margin = 1;

  Cost before;
  Cost after;
  Machine timed_on;
  TargetId target = TargetId::kNarrowcast;
  std::vector<Refusal> refusals;
  Narrowing narrowing;
  /// From the original to the narrowest plan. Without Request::measure_trade_offs there are none
  /// unless Format::kAuto sought speed.
  std::vector<TradeOff> trade_offs;
  std::vector<std::string> warnings;
  /// The files that it was made from, which save() will not replace.
  std::vector<std::filesystem::path> sources;
  std::optional<Language> language;
  std::optional<Device> device;

  bool within_budget() const { return model.has_value(); }
  /// Replaces `path` atomically. A language model is saved as a folder. Fails if there is no model.
  void save(const std::filesystem::path& path) const;
};

/// What Conversion::save writes for `path`: that, and a header for C or the scales for TOSA. Fails
/// for a name that the target cannot have.
std::vector<std::filesystem::path> output_files(TargetId target, const std::filesystem::path& path);

/// Fails for a model that `convert` would refuse whatever the samples: a TOSA one.
void check_convertible(const Model& model);

/// Narrows as much of `model` as the budget allows on samples that were not used to fit it.
/// Without a budget, that is default_budget(request.to). `more` takes the place of
/// `request.search_samples`, where the other samples lie elsewhere.
Conversion convert(const Model& model, const Samples& samples, const Request& request = {},
                   const Judging& judging = {}, const RangeSource& more = {});

}  // namespace narrowcast
