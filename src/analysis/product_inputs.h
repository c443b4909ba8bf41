#pragma once

#include <map>

#include "analysis/calibration.h"
#include "analysis/channel_ranges.h"

namespace narrowcast::analysis {

/// What the integer repairs need to know of a product's first operand.
struct ProductInput {
  static constexpr size_t kBins = 2048;

  ChannelRanges channels;
  /// For a convolution: how many elements other than zero lie in each of kBins equal parts of the
  /// calibrated range.
  std::vector<double> histogram;
  /// For a matrix product that is not too wide: the sum over rows x of x' * x, in FP64.
  Tensor gram;
};

/// Gathers running statistics of what Conv, MatMul and Gemm nodes with constant weights read, while
/// a module runs in precise mode.
class ProductInputs final : public runtime::Observer {
 public:
  /// The arguments must outlive it.
  ProductInputs(const ir::Module& module, const Calibration& calibration, ThreadPool& pool);

  void on_value(ir::ValueId id, Tensor& tensor) override;

  /// Null if no sample has reached `product`.
  const ProductInput* of(const ir::Node& product) const;

 private:
  void add_to_gram(ProductInput& input, const Tensor& tensor) const;

  const Calibration& calibration_;
  ThreadPool& pool_;
  /// By the value, and whether a convolution reads it.
  std::map<std::pair<ir::ValueId, bool>, ProductInput> inputs_;
};

}  // namespace narrowcast::analysis
