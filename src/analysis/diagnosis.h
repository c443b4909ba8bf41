#pragma once

#include "analysis/calibration.h"
#include "analysis/counterparts.h"
#include "analysis/error_meter.h"
#include "analysis/trace.h"
#include "narrowcast/findings.h"

namespace narrowcast::analysis {

/// Such as "317,342" or "3.4e+38".
std::string readable(double number);

/// Names the causes of the errors that nodes make in one sample.
class Diagnosis {
 public:
  /// All must outlive it. `trace` has one narrowed module, and `ranges` cover all samples.
  Diagnosis(const ir::Module& original, Trace& trace, const Calibration& ranges);

  /// Must be shown each node's local results before anything is asked.
  void note_local_result(ir::ValueId id, const Tensor& local, const Tensor& reference);

  /// `nonlinear` says that the node's sensitivity is far above its first-order estimate.
  std::pair<Cause, std::string> cause_of(const ir::Node& node, const Counterpart& counterpart,
                                         bool nonlinear) const;

  /// True if the node's local result has overflowed, or has mostly underflowed.
  bool is_out_of_range(ir::ValueId id) const;

 private:
  using Finding = std::optional<std::pair<Cause, std::string>>;

  /// Over all of a value's occurrences.
  /// All, unless a Loop has made too many to hold: then evenly spaced ones, up to the last.
  std::vector<size_t> occurrences_of(ir::ValueId id) const;
  /// The elements of a constant, or of a value in those occurrences.
  std::vector<double> elements(ir::ValueId id) const;
  std::vector<double> local_elements(ir::ValueId id) const;
  bool is_angle(ir::ValueId id, int most_moves) const;

  Finding overflow(const ir::Node& node, DType half) const;
  Finding underflow(const ir::Node& node, DType half, bool nonlinear) const;
  Finding lost_integers(const ir::Node& node, DType half) const;
  Finding cancellation(const ir::Node& node) const;
  Finding cancellation_in(const ir::Node& sum, ir::ValueId operand) const;
  Finding lost_offset(const ir::Node& reader, ir::ValueId operand) const;
  Finding clipping(const Counterpart& counterpart) const;
  Finding lone_extremes(const ir::Node& node, const Counterpart& counterpart) const;
  Finding uneven_channels(const ir::Node& node) const;

  const ir::Module& module_;
  Trace& trace_;
  const Calibration& ranges_;
  std::vector<std::vector<const ir::Node*>> readers_;
  std::vector<bool> index_arithmetic_;
  std::vector<Difference> summaries_;
};

}  // namespace narrowcast::analysis
