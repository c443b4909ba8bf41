#pragma once

#include <map>

#include "ir/module.h"

namespace narrowcast::quantize {

/// What the nodes around a value ask of its fixed range, beyond what the samples show.
class RangeRules {
 public:
  /// The module must outlive it.
  explicit RangeRules(const ir::Module& module);

  /// The value whose range this one takes. Rounding commutes with a maximum, so with one range for
  /// its input and its result a MaxPool or a Clip can run on codes.
  ir::ValueId source_of(ir::ValueId value) const;
  /// A Clip's upper bound, or infinity. Engines drop a Clip only if the range does its work.
  double ceiling_of(ir::ValueId value) const;

 private:
  const ir::Module& module_;
  std::vector<const ir::Node*> producers_;
  std::map<ir::ValueId, ir::ValueId> selected_;
};

}  // namespace narrowcast::quantize
