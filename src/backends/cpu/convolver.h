#pragma once

#include "backends/cpu/image_patches.h"
#include "backends/cpu/product_plan.h"
#include "kernels/winograd.h"
#include "runtime/kernel.h"

namespace narrowcast::cpu {

bool is_depthwise(const ProductPlan& plan, const ir::Attributes& attributes);

/// A convolution's packed weights, and the choice between the plain product, the depthwise kernel
/// and Winograd's method.
class Convolver {
 public:
  /// What follows from the shape of the image.
  struct Geometry {
    Shape result;
    Window window;
    /// Absent where the plain product is never run.
    std::optional<ImagePatches> patches;
    std::optional<kernels::Winograd> scheme;
    kernels::WinogradWeights spread_weights;
  };

  Convolver(const ProductPlan& plan, const ir::Attributes& attributes, DType image);

  const kernels::Panels& panels() const { return weights_.panels(); }
  const Geometry& geometry(const runtime::Call& call) const;
  /// `zero_point` is of the image's type, with one element or one for each image.
  void run(const runtime::Call& call, const Tensor& zero_point,
           const kernels::Epilogue& epilogue) const;

 private:
  kernels::WinogradWeights spread_weights(kernels::Winograd scheme, const Window& window,
                                          ThreadPool& pool) const;

  Shape weight_shape_;
  bool is_depthwise_;
  kernels::PackedWeights weights_;
  /// Made when an image first calls for them, as they are up to four times as large. Guarded by
  /// fork_safe_mutex().
  mutable std::array<std::optional<kernels::WinogradWeights>, kernels::kWinogradSchemes>
      spread_weights_;
};

}  // namespace narrowcast::cpu
