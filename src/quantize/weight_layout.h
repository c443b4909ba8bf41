#pragma once

#include "ir/module.h"

// Where a node's weights are, and along which axis its output channels run.
namespace narrowcast::quantize {

struct WeightOperand {
  size_t index;
  /// That of the output channels.
  int64_t axis;

  /// How many weights each output channel has.
  int64_t depth(const ir::Module& module, const ir::Node& node) const;
};

/// The float constants of `node` that can be quantised by channel.
std::vector<WeightOperand> weight_operands(const ir::Module& module, const ir::Node& node);

/// The constant bias of a Conv or a Gemm, if it has one entry for each output channel.
const Tensor* bias_by_channel(const ir::Module& module, const ir::Node& node);

/// The permutation that makes `axis` the first and keeps the others in order.
Dims axis_first(int64_t rank, int64_t axis);
/// `weights` with `axis` first and the others as one: [channels, depth].
Tensor as_rows(const Tensor& weights, int64_t axis);
/// The inverse, to the shape of `like`.
Tensor from_rows(const Tensor& rows, const Tensor& like, int64_t axis);
/// `values` as a vector that broadcasts along `axis` of a tensor of `rank`.
Tensor along_axis(const Tensor& values, int64_t axis, int64_t rank);

}  // namespace narrowcast::quantize
