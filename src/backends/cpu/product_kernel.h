#pragma once

#include "backends/cpu/convolver.h"

namespace narrowcast::cpu {

/// The kernel of a FusedProduct. Making it packs the weights.
class ProductKernel {
 public:
  /// What a call's small operands decide. The epilogue has no result or residual yet.
  struct Bound {
    kernels::Epilogue epilogue;
    Tensor scales;
    Tensor zero_point;
  };

  ProductKernel(const ir::Module& module, const ir::Node& node);

  void operator()(const runtime::Call& call) const;

  /// Sets the call's second result, if it has one, for the epilogue to fill in.
  Bound bind(const runtime::Call& call) const;
  runtime::Work work_for(const Shape& result) const;
  const Convolver& convolver() const { return std::get<Convolver>(weights_); }

 private:
  Tensor column_scales(const runtime::Call& call) const;
  Tensor run(const runtime::Call& call, const Shape& shape, const Tensor& zero_point,
             kernels::Epilogue epilogue, const Tensor* residual) const;
  Tensor run_then_broadcast(const runtime::Call& call, const Shape& shape, Bound bound,
                            const Tensor& residual) const;
  const kernels::Panels& panels() const;

  ProductPlan plan_;
  Shape weight_shape_;
  int64_t columns_;
  std::variant<kernels::PackedWeights, Convolver> weights_;
  int64_t weight_bytes_;
  Tensor zero_;
};

}  // namespace narrowcast::cpu
