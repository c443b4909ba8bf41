#pragma once

#include <string>

#include "repairs/ranges.h"

namespace narrowcast::search {

/// Finds the nodes that a 16-bit float would break on inputs that the samples may not show, so
/// that measuring alone would not keep them wide.
class HalfHazards {
 public:
  HalfHazards(DType dtype, const ir::Module& module, const analysis::Calibration& calibration);

  /// Why `node` must compute wide, or nothing.
  std::string obstacle(const ir::Node& node) const;

 private:
  /// True if the format holds the range of `value`, with room to spare unless it is a constant.
  bool holds(ir::ValueId value) const;
  bool loses_epsilon(const ir::Node& node) const;

  DType dtype_;
  const ir::Module& module_;
  repairs::Ranges ranges_;
  std::vector<bool> exponential_;
  /// Kept from zero only by a constant that the format would round to zero.
  std::vector<bool> guarded_;
};

}  // namespace narrowcast::search
