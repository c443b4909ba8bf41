#pragma once

#include "ir/module.h"
#include "kernels/resample.h"
#include "tensor/window.h"

namespace narrowcast::cpu {

/// A MaxPool or an AveragePool of an fp32 image whose last axis is dense, one axis after another.
class PlanarPool {
 public:
  /// Not if a window is long, or may hold only padding.
  static bool suits(const Window& window);

  PlanarPool(const ir::Node& node, const Window& window, const Shape& image);

  Tensor run(const Tensor& x, ThreadPool& pool) const;

 private:
  /// Stretches of the last axis that are pooled alike. A filter has an entry for each tap of each
  /// place, so a long line, such as a sound, is cut into many that share a short one.
  struct Stretches {
    int64_t first_place;
    int64_t first_source;
    int64_t count;
    /// By axis, with one for the stretches before the last.
    std::vector<std::optional<kernels::AxisFilter>> filters;
  };

  Shape result_;
  int64_t stride_;
  kernels::Mixing mixing_;
  std::vector<Stretches> parts_;
};

}  // namespace narrowcast::cpu
