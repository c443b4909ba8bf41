#include <cmath>

#include "ops/registry.h"
#include "reference/families.h"
#include "reference/interpolation.h"
#include "reference/map.h"
#include "tensor/copy.h"
#include "tensor/views.h"

namespace narrowcast::reference {
namespace {

class Grid {
 public:
  /// With `slope_axis`, the taps give the result's derivative by the grid's entry for that axis.
  explicit Grid(const Call& call, int64_t slope_axis = -1)
      : grid_(call.input(1).contiguous(DType::kF64)),
        sizes_(call.input(0).shape().from(2)),
        points_(grid_.shape().slice(1, grid_.rank() - 1).elements()),
        slope_axis_(slope_axis),
        aligns_corners_(call.attributes().flag("align_corners")) {
    const std::string_view mode = call.attributes().text("mode", "linear");
    const std::string_view padding = call.attributes().text("padding_mode", "zeros");
    reach_ = mode == "nearest" ? 0 : mode == "linear" ? 1 : 2;
    reflects_ = padding == "reflection";
    clamps_ = padding == "border";
  }

  void operator()(int64_t pixel, Taps& taps, Interpolation::Scratch& scratch) const {
    // The grid's entries run from the last axis to the first.
    const double* entry = grid_.data<double>() + ((pixel + 1) * sizes_.size());
    taps.push_back({pixel / points_, 1});
    for (int64_t axis = 0; axis < sizes_.size(); ++axis) {
      scratch.first.clear();
      scratch.second.clear();
      find_along(axis, *--entry, scratch.first);
      append_products(taps, scratch.first, sizes_[axis], scratch.second);
      std::swap(taps, scratch.second);
    }
  }

 private:
  static constexpr double kCubicSlope = -0.75;

  void find_along(int64_t axis, double entry, Taps& taps) const {
    const int64_t size = sizes_[axis];
    const int64_t extent = aligns_corners_ ? size - 1 : size;
    const double half = static_cast<double>(extent) / 2;
    double coordinate = ((entry + 1) * half) - (aligns_corners_ ? 0 : 0.5);
    // Choosing a neighbour is index arithmetic, which runtimes do in fp32.
    if (reach_ == 0) coordinate = std::nearbyint(static_cast<float>(coordinate));
    coordinate = reflects_ ? std::fmod(coordinate, std::max(4 * half, 1.0))
                           : std::clamp(coordinate, -3.0, static_cast<double>(size + 2));
    if (std::isnan(coordinate)) {
      taps.push_back({0, coordinate});
      return;
    }
    const auto below = static_cast<int64_t>(std::floor(coordinate));
    for (int64_t place = std::min(below, below + 1 - reach_); place <= below + reach_; ++place) {
      const double distance = coordinate - static_cast<double>(place);
      const double share = axis == slope_axis_ ? slope(distance) * half : weight(distance);
      const int64_t pixel = reflects_ ? reflected(place, size, extent)
                            : clamps_ ? std::clamp<int64_t>(place, 0, size - 1)
                                      : place;
      if (pixel >= 0 && pixel < size) taps.push_back({pixel, share});
    }
  }

  int64_t reflected(int64_t place, int64_t size, int64_t extent) const {
    const int64_t period = std::max<int64_t>(2 * extent, 1);
    const int64_t phase = ((place % period) + period) % period;
    return phase < size ? phase : period - phase - (aligns_corners_ ? 0 : 1);
  }

  double weight(double distance) const {
    return reach_ == 2 ? cubic_weight(distance, kCubicSlope) : 1 - std::abs(distance);
  }

  double slope(double distance) const {
    if (reach_ < 2) return static_cast<double>(distance < 0 ? reach_ : -reach_);
    constexpr double kStep = 1e-6;
    return (weight(distance + kStep) - weight(distance - kStep)) / (2 * kStep);
  }

  Tensor grid_;
  Shape sizes_;
  int64_t points_;
  int64_t slope_axis_;
  bool aligns_corners_;
  // How many pixels on each side are mixed.
  int64_t reach_;
  bool reflects_;
  bool clamps_;
};

void grid_sample(const Call& call) {
  const Shape shape = ops::result_shape(call.query());
  const Grid grid(call);
  call.outputs[0] = Interpolation{grid}.apply(call.input(0), shape, call.pool);
}

Tensor grid_sample_adjoint(const Call& call, size_t index, const Tensor& adjoint) {
  const Tensor& x = call.input(0);
  if (index == 0) return Interpolation{Grid(call)}.adjoint(x, adjoint);
  // One term for each channel, on a leading axis that is still to be summed.
  const int64_t axes = x.rank() - 2;
  const Tensor terms = Tensor::empty(DType::kF64, Shape{x.shape()[1]} + call.input(1).shape());
  for (int64_t axis = 0; axis < axes; ++axis) {
    const Tensor slopes = Interpolation{Grid(call, axis)}.apply(x, adjoint.shape(), call.pool);
    const Tensor products = map_elements<double, 2>(std::array{&slopes, &adjoint}, DType::kF64,
                                                    call.pool, std::multiplies{});
    copy(permuted(products, Dims{1, 0} + Dims::range(2, x.rank())),
         selected(terms, x.rank(), axes - 1 - axis));
  }
  return terms;
}

constexpr Entry kKernels[] = {{Op::GridSample, grid_sample, grid_sample_adjoint}};

}  // namespace

std::span<const Entry> grid_sample_kernels() { return kKernels; }

}  // namespace narrowcast::reference
