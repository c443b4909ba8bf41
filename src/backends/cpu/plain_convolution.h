#pragma once

#include "backends/cpu/convolver.h"

namespace narrowcast::cpu {

/// An fp32 convolution that is no node of its own, or whose weights are known only in a run.
class PlainConvolution {
 public:
  /// `weights` are as ONNX has them, and not empty.
  PlainConvolution(const Tensor& weights, ir::Attributes attributes);

  /// The result is channels-last. `bias` is absent, or dense. `memo` keeps what follows from the
  /// image's shape.
  Tensor run(const Tensor& image, const Tensor& bias, std::any& memo, ThreadPool& pool) const;

 private:
  ir::Node node_;
  Convolver convolver_;
};

/// For an fp32 Conv whose weights or bias are not constants.
void fed_convolution(const runtime::Call& call);

}  // namespace narrowcast::cpu
