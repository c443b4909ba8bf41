#include <cmath>

#include "reference/families.h"
#include "reference/sampling.h"

namespace narrowcast::reference {
namespace {

Tensor resize_axis(const Call& call, const Tensor& x, int64_t axis, const ops::Sampling& sampling) {
  Shape shape = x.shape();
  const int64_t length = std::exchange(shape[axis], sampling.length);
  const int64_t outer = shape.slice(0, axis).elements();
  const int64_t inner = shape.from(axis + 1).elements();

  const std::vector<double> coordinates = resize_coordinates(call.attributes(), sampling, length);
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
