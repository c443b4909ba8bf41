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

  std::span<const Tap> operator()(int64_t pixel, Taps& room) const {
    // The grid's entries run from the last axis to the first.
    const double* entry = grid_.data<double>() + ((pixel + 1) * sizes_.size());
    room[0] = {pixel / points_, 1};
    size_t count = 1;
    for (int64_t axis = 0; axis < sizes_.size(); ++axis) {
      std::array<Tap, 4> taps;
      const size_t found = reach_ == 0   ? find_along<0>(axis, *--entry, taps)
                           : reach_ == 1 ? find_along<1>(axis, *--entry, taps)
                                         : find_along<2>(axis, *--entry, taps);
      count = multiply_taps(room, count, {taps.data(), found}, sizes_[axis]);
    }
    return {room.data(), count};
  }

 private:
  static constexpr double kCubicSlope = -0.75;

  // Returns the number of taps.
  template <int Reach>
  size_t find_along(int64_t axis, double entry, std::array<Tap, 4>& taps) const {
    const int64_t size = sizes_[axis];
    const int64_t extent = aligns_corners_ ? size - 1 : size;
    const double half = static_cast<double>(extent) / 2;
    double coordinate = ((entry + 1) * half) - (aligns_corners_ ? 0 : 0.5);
    // Choosing a neighbour is index arithmetic, which runtimes do in fp32.
    if (Reach == 0) coordinate = std::nearbyint(static_cast<float>(coordinate));
    if (!(std::abs(coordinate) < 0x1p40)) {
      coordinate = reflects_ ? std::fmod(coordinate, std::max(4 * half, 1.0))
                             : std::clamp(coordinate, -0x1p40, 0x1p40);
      taps[0] = {0, coordinate};
      if (std::isnan(coordinate)) return 1;
    }
    auto below = static_cast<int64_t>(coordinate);
    below -= static_cast<double>(below) > coordinate ? 1 : 0;
    size_t count = 0;
#pragma GCC unroll 4
    for (int step = std::min(0, 1 - Reach); step <= Reach; ++step) {
      int64_t pixel = below + step;
      const double distance = coordinate - static_cast<double>(pixel);
      if (clamps_) pixel = std::clamp<int64_t>(pixel, 0, size - 1);
      if (reflects_ && (pixel < 0 || pixel >= size)) pixel = reflected(pixel, size, extent);
      taps[count] = {pixel, axis == slope_axis_ ? slope(distance) * half : weight(distance)};
      count += static_cast<uint64_t>(pixel) < static_cast<uint64_t>(size) ? 1 : 0;
    }
    return count;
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

constexpr Entry kGridSampleKernels[] = {{Op::GridSample, grid_sample, grid_sample_adjoint}};

}  // namespace

std::span<const Entry> grid_sample_kernels() { return kGridSampleKernels; }

}  // namespace narrowcast::reference
