#pragma once

#include "formats/codec.h"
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
  /// An NPU's tables for Sigmoid and Tanh have one scale in 16 bits, whatever the file says.
  std::optional<Quantization> required_map(ir::ValueId value, const Encoding& encoding) const;
  /// A Clip's upper bound, or infinity. Engines drop a Clip only if the range does its work.
  double ceiling_of(ir::ValueId value) const;

 private:
  const ir::Module& module_;
  std::vector<const ir::Node*> producers_;
  std::map<ir::ValueId, ir::ValueId> selected_;
};

}  // namespace narrowcast::quantize
