#pragma once

#include "analysis/calibration.h"
#include "analysis/counterparts.h"
#include "narrowcast/findings.h"

namespace narrowcast::analysis {

/// Such as "317,342" or "3.4e+38".
std::string readable(double number);

/// Names the causes of the errors that nodes make in one sample.
class Diagnosis {
 public:
  /// All must outlive it. `isolated` holds each node's own result in the sample of `trace`, and
  /// `ranges` cover all samples.
  Diagnosis(const ir::Module& original, const Trace& trace, const Values& isolated,
            const Calibration& ranges);

  /// `nonlinear` says that the node does far more harm than the size of its error explains.
  std::pair<Cause, std::string> cause_of(const ir::Node& node, const Counterpart& counterpart,
                                         bool nonlinear) const;

  /// True if the node's own result has overflowed, or has mostly underflowed.
  bool is_out_of_range(ir::ValueId id) const;

 private:
  using Finding = std::optional<std::pair<Cause, std::string>>;

  /// All the elements of a constant, or of a value over all of its occurrences.
  std::vector<double> elements(ir::ValueId id) const;
  std::vector<double> own_elements(ir::ValueId id) const;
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
  const Trace& trace_;
  const Values& isolated_;
  const Calibration& ranges_;
  std::vector<std::vector<const ir::Node*>> readers_;
  std::vector<bool> index_arithmetic_;
};

}  // namespace narrowcast::analysis
