#pragma once

#include <map>

#include "analysis/calibration.h"
#include "analysis/channel_ranges.h"
#include "analysis/gram.h"

namespace narrowcast::analysis {

/// What the integer repairs need to know of a product's first operand.
struct ProductInput {
  /// The products that share it.
  std::vector<const ir::Node*> readers;
  ChannelRanges channels;
  /// For a matrix product that is not too wide.
  Gram gram;
};

/// Those of several inputs that have the same channels, as of one.
ChannelRanges merged_channels(std::span<const ProductInput* const> inputs);

/// True for a MatMul or a Gemm that multiplies the rows of its first operand by a constant matrix,
/// and for a Conv that does so with each position.
bool multiplies_by_matrix(const ir::Module& module, const ir::Node& node);

/// Gathers running statistics of what Conv, MatMul and Gemm nodes with constant weights read, while
/// a module runs in precise mode.
class ProductInputs final : public runtime::Observer {
 public:
  /// The arguments must outlive it.
  ProductInputs(const ir::Module& module, const Calibration& calibration, ThreadPool& pool,
                bool with_histograms = false);

  void on_value(ir::ValueId id, Tensor& tensor) override;

  /// Null if `product` is none of those, or no sample has reached it.
  const ProductInput* of(const ir::Node& product) const;
  /// How many of an image's elements other than zero lie in each of equal parts of its calibrated
  /// range. Empty for any other value, or if histograms were not asked for.
  std::span<const double> histogram(ir::ValueId value) const;

 private:
  const ir::Module& module_;
  const Calibration& calibration_;
  ThreadPool& pool_;
  /// By value, if they were asked for.
  std::vector<std::vector<double>> histograms_;
  /// By the value, and whether a convolution reads it.
  std::map<std::pair<ir::ValueId, bool>, ProductInput> inputs_;
};

}  // namespace narrowcast::analysis
