#include "ops/image.h"
#include "ops/registry.h"
#include "reference/families.h"
#include "reference/sampling.h"
#include "reference/scalar.h"

namespace narrowcast::reference {
namespace {

// Calls `visit(in patches, in images)` with the two offsets of each element that is not padding.
template <class Visit>
void for_each_tap(const Call& call, const Shape& images, const Visit& visit) {
  if (images.contains(0)) return;
  const std::vector<int64_t> places = tap_sources(ops::col2im_window(call.query()));
  const int64_t count = std::ssize(places);
  const int64_t plane = images.from(2).elements();
  call.pool.run(images[0] * images[1], count, [&](int64_t channel, int) {
    for (int64_t i = 0; i < count; ++i) {
      if (places[i] != kPadding) visit((channel * count) + i, (channel * plane) + places[i]);
    }
  });
}

void col2im(const Call& call) {
  const Shape shape = ops::result_shape(call.query());
  visit_wide(call.input(0).dtype(), [&]<class T>() {
    const Tensor patches = call.input(0).contiguous(kDTypeOf<T>);
    const Tensor images = Tensor::zeros(kDTypeOf<T>, shape);
    for_each_tap(call, shape, [&](int64_t from, int64_t to) {
      images.mutable_data<T>()[to] = kAdd(images.data<T>()[to], patches.data<T>()[from]);
    });
    call.outputs[0] = images.contiguous(call.input(0).dtype());
  });
}

Tensor col2im_adjoint(const Call& call, size_t, const Tensor& adjoint) {
  const Tensor images = adjoint.contiguous();
  const Tensor patches = Tensor::zeros(DType::kF64, call.input(0).shape());
  for_each_tap(call, images.shape(), [&](int64_t to, int64_t from) {
    patches.mutable_data<double>()[to] = images.data<double>()[from];
  });
  return patches;
}

constexpr Entry kCol2ImKernels[] = {{Op::Col2Im, col2im, col2im_adjoint}};

}  // namespace

std::span<const Entry> col2im_kernels() { return kCol2ImKernels; }

}  // namespace narrowcast::reference
