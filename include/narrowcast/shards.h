#pragma once

#include <memory>

#include "narrowcast/verify.h"

// What samples tell of a model, gathered a shard at a time, on any number of machines. Merging the
// shards' results gives what one pass over all would, but for the rounding of FP64 sums. Their
// bytes are for sending between processes of one version of narrowcast, and not for keeping.
namespace narrowcast {

/// A narrowed model's errors so far.
class Tally {
 public:
  /// As verify() would find them. Number the samples, so that the worst can be named.
  static Tally of(const Model& original, const Model& narrowed, const Samples& samples,
                  const Judging& judging = {});
  static Tally from_bytes(std::string_view bytes);

  std::string to_bytes() const;
  /// `later` is of the same models, on samples that come after these.
  Tally merged(const Tally& later) const;
  Verdict verdict(const Model& original, const Model& narrowed, const Judging& judging = {}) const;

  struct State;

 private:
  explicit Tally(State state);

  std::shared_ptr<const State> state_;
};

/// The range of each of a model's values so far, in precise mode.
class Ranges {
 public:
  /// Samples whose fingerprints are among `skipped` do not count.
  static Ranges of(const Model& model, const Samples& samples, const std::vector<size_t>& skipped,
                   const Judging& judging = {});
  static Ranges from_bytes(std::string_view bytes);

  std::string to_bytes() const;
  Ranges merged(const Ranges& other) const;
  size_t samples() const;

  struct State;
  const State& state() const { return *state_; }

 private:
  explicit Ranges(State state);

  std::shared_ptr<const State> state_;
};

/// Gives a model's ranges on samples that lie elsewhere. It must skip repeats of the search's own,
/// or one that is held out would help to set the ranges that it judges.
using RangeSource = std::function<Ranges(const Model&, const std::vector<size_t>& skipped)>;

}  // namespace narrowcast
