#pragma once

#include "analysis/calibration.h"
#include "quantize/constant_pool.h"
#include "quantize/weight_layout.h"

namespace narrowcast::quantize {

/// Below this many elements, a second copy of some weights does not matter.
inline constexpr int64_t kFewestShared = 1024;

/// The weights that several nodes read. One narrow copy serves them all, so its scales run along
/// one axis: that of the output channels of the readers that do most of the work.
class SharedWeights {
 public:
  /// `module` must outlive it.
  SharedWeights(const ir::Module& module, const analysis::Calibration& calibration);

  /// `operand` of `node`, with the axis along which the scales of its copy run.
  WeightOperand as_stored(const ir::Node& node, WeightOperand operand) const;
  /// Whether that is not the axis of its own output channels, as for a transposed reader. It cannot
  /// then scale its sums, and so cannot multiply the codes.
  bool reads_crosswise(const ir::Node& node) const;
  /// The nodes for which the axis of `operand` is their own. None unless it is a shared copy's.
  std::span<const ir::Node* const> readers(const ir::Node& node, WeightOperand operand) const;

 private:
  struct Copy {
    ViewKey channels_first;
    std::vector<const ir::Node*> readers;
    double multiply_adds = 0;
  };

  const Tensor& weights_of(const ir::Node& node, WeightOperand operand) const {
    return *module_.constant(node.inputs[operand.index]);
  }

  const ir::Module& module_;
  /// By storage.
  std::map<const void*, Copy> copies_;
};

}  // namespace narrowcast::quantize
