#pragma once

#include <map>

#include "analysis/calibration.h"
#include "analysis/channel_ranges.h"
#include "analysis/gram.h"

namespace narrowcast::analysis {

/// What the integer repairs need to know of a product's first operand.
struct ProductInput {
  static constexpr size_t kBins = 2048;

  /// The products that share it.
  std::vector<const ir::Node*> readers;
  ChannelRanges channels;
  /// For a convolution, if it was asked for: how many elements other than zero lie in each of kBins
  /// equal parts of the calibrated range.
  std::vector<double> histogram;
  /// For a matrix product that is not too wide.
  Gram gram;
};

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

 private:
  const ir::Module& module_;
  const Calibration& calibration_;
  ThreadPool& pool_;
  bool with_histograms_;
  /// By the value, and whether a convolution reads it.
  std::map<std::pair<ir::ValueId, bool>, ProductInput> inputs_;
};

}  // namespace narrowcast::analysis
