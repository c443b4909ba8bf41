#include "ops/resize.h"

#include <cmath>

#include "reference/families.h"

namespace narrowcast::reference {
namespace {

double nearest(std::string_view mode, double coordinate) {
  if (mode == "floor") return std::floor(coordinate);
  if (mode == "ceil") return std::ceil(coordinate);
  return mode == "round_prefer_ceil" ? std::floor(coordinate + 0.5) : std::ceil(coordinate - 0.5);
}

Tensor resize_axis(const Call& call, const Tensor& x, int64_t axis, const ops::Sampling& sampling) {
  const ir::Attributes& attributes = call.attributes();
  const std::string_view mapping = attributes.text("coordinate_transformation_mode", "half_pixel");
  const std::string_view rounding = attributes.text("nearest_mode", "round_prefer_floor");
  const bool linear = attributes.text("mode", "nearest") == "linear";
  Shape shape = x.shape();
  const int64_t length = std::exchange(shape[axis], sampling.length);
  const int64_t outer = shape.slice(0, axis).elements();
  const int64_t inner = shape.from(axis + 1).elements();

  std::vector<double> coordinates(sampling.length);
  for (int64_t i = 0; i < sampling.length; ++i) {
    double coordinate = ops::source_coordinate(mapping, sampling, length, i);
    // Choosing a neighbour is index arithmetic, which runtimes do in fp32.
    if (!linear) coordinate = nearest(rounding, static_cast<float>(coordinate));
    coordinates[i] = std::clamp(coordinate, 0.0, static_cast<double>(length - 1));
  }
  Tensor result = Tensor::empty(DType::kF64, shape);
  auto* out = result.mutable_data<double>();
  for (int64_t block = 0; block < outer; ++block) {
    for (const double coordinate : coordinates) {
      const double share = coordinate - std::floor(coordinate);
      const double* in =
          x.data<double>() + (((block * length) + static_cast<int64_t>(coordinate)) * inner);
      for (int64_t i = 0; i < inner; ++i) {
        *out++ = share == 0 ? in[i] : ((1 - share) * in[i]) + (share * in[i + inner]);
      }
    }
  }
  return result;
}

void resize(const Call& call) {
  Tensor x = call.input(0).contiguous(DType::kF64);
  for (int64_t axis = x.rank() - 1; axis >= 0; --axis) {
    const ops::Sampling sampling = ops::sampling(call.query(), axis);
    if (sampling.scale != 1) x = resize_axis(call, x, axis, sampling);
  }
  call.outputs[0] = x.contiguous(call.input(0).dtype());
}

constexpr Entry kKernels[] = {{Op::Resize, resize}};

}  // namespace

std::span<const Entry> resize_kernels() { return kKernels; }

}  // namespace narrowcast::reference
