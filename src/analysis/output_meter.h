#pragma once

#include <optional>

#include "analysis/channels.h"
#include "analysis/comparison.h"
#include "analysis/row_matching.h"
#include "analysis/worst_sample.h"

namespace narrowcast::analysis {

/// Rows this long are also measured without their mean: a language model's logits share an offset
/// that can dwarf the signal.
inline constexpr int64_t kLongRow = 1000;

/// No sample may be further off than this many budgets.
inline constexpr double kBudgetsForOneSample = 4;

/// Something in an output that is judged against its own size, so that the rest cannot hide it.
struct Part {
  enum class Kind : uint8_t {
    // The error of these is a ratio of L2 norms.
    kValues,
    kValuesAgainstZero,
    kCentredRows,
    kBesideExtremes,
    kChannels,
    // That of these is a share.
    kWholeChannels,
    kIntegers,
    kUnmatchedRows,
  };

  Kind kind = Kind::kValues;
  int64_t axis = 0;
  ChannelSet channels;
  /// For integers: the value that nearly all have. Where both sides have it, nothing is counted.
  std::optional<int64_t> background;

  bool is_count() const { return kind >= Kind::kWholeChannels; }
  double error_of(double ratio) const { return is_count() ? ratio : std::sqrt(ratio); }
  std::string describe() const;
};

/// An error, and in words what sets it.
struct Figure {
  double error = 0;
  std::string set_by;
};

/// One output's error against the reference over any number of samples, as docs/budgets.md
/// defines it. It keeps sums, not samples.
class OutputMeter {
 public:
  OutputMeter() = default;
  /// Of one sample.
  explicit OutputMeter(const AlignedOutput& output);

  void merge(const OutputMeter& other);
  auto fields() {
    return std::tie(samples_, fault_, all_, axes_, centred_, beside_extremes_,
                    samples_with_extremes_, is_distribution_, integers_, majorities_, rows_, worst_,
                    is_integer_, elements_, finite_elements_);
  }

  /// Those that these samples show, unless others were adopted.
  std::vector<Part> parts() const;
  /// Makes it judge by the parts that more samples have shown.
  void adopt_parts(const OutputMeter& more) { adopted_ = more.parts(); }

  Term term(const Part& part) const;
  /// The largest error that one sample has in `part`.
  double worst_sample(const Part& part) const;
  Figure figure() const;

  bool may_be_probabilities() const { return !is_integer_ && all_.may_be_probabilities(); }
  bool is_nonnegative() const { return all_.low >= 0; }
  /// Whether it holds labels or flags, in whatever type.
  bool is_discrete() const { return is_integer_ || all_.is_whole(); }
  bool is_empty() const { return elements_ == 0 && rows_.size == 0; }
  /// Whether the reference has elements, but no finite one.
  bool has_nothing_finite() const { return elements_ > 0 && finite_elements_ == 0; }

  /// What these samples add to the sum of the parts' squared errors over those in `whole`.
  double surrogate(const OutputMeter& whole) const;
  /// A random gradient for one of these samples, as Loss::probe describes it, times `gain`.
  Tensor probe(const Tensor& reference, double gain, Random& random) const;

 private:
  void add_floats(const Comparison& values, const Shape& shape, int64_t row_axis);
  void add_centred(const Comparison& values, int64_t length);
  template <class T>
  void count_majority(std::span<const T> got, std::span<const T> reference);
  void note_sample(const Part& part);
  Part integer_part() const;
  void add_channel_parts(std::vector<Part>& parts) const;

  int64_t samples_ = 0;
  std::string fault_;
  Channel all_;
  /// An axis has no channels if it is too long, or if its length varies.
  std::vector<std::vector<Channel>> axes_;
  Term centred_;
  Term beside_extremes_;
  int64_t samples_with_extremes_ = 0;
  Term integers_;
  /// For each value that was most of some sample: how often the reference had it, and both sides.
  std::map<int64_t, std::pair<double, double>> majorities_;
  Term rows_;
  /// By a hash of the part.
  std::map<size_t, WorstSample> worst_;
  bool is_integer_ = false;
  /// The rows of a softmax share one scale, however rare some classes are.
  bool is_distribution_ = false;
  double elements_ = 0;
  double finite_elements_ = 0;
  std::optional<std::vector<Part>> adopted_;
};

}  // namespace narrowcast::analysis
