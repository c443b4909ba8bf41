#include "kernels/interleave.h"

#include "tensor/views.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/interleave.cc"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {
namespace {

template <class T>
void interleave_as(const T* planes, int64_t count, T* to) {
  constexpr hn::ScalableTag<T> kTag;
  constexpr int64_t kCount = hn::MaxLanes(kTag);
  int64_t i = 0;
  for (; i + kCount <= count; i += kCount) {
    hn::StoreInterleaved3(hn::LoadU(kTag, planes + i), hn::LoadU(kTag, planes + count + i),
                          hn::LoadU(kTag, planes + (2 * count) + i), kTag, to + (3 * i));
  }
  for (i *= 3; i < 3 * count; ++i) to[i] = planes[(i % 3 * count) + (i / 3)];
}

}  // namespace

void interleave_image(const Tensor& from, const Tensor& to) {
  if (size_of(from.dtype()) == 1) {
    interleave_as(from.data<uint8_t>(), from.size() / 3, to.mutable_data<uint8_t>());
  } else {
    interleave_as(from.data<float>(), from.size() / 3, to.mutable_data<float>());
  }
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace narrowcast::kernels {

HWY_EXPORT(interleave_image);

bool lies_in_three_planes(const Tensor& pixels) {
  const int64_t size = size_of(pixels.dtype());
  return pixels.shape().back() == 3 && (size == 1 || size == 4) &&
         permuted(pixels, inverse_permutation(axis_last(pixels.rank(), 1))).is_contiguous();
}

Tensor interleave_planes(const Tensor& pixels) {
  Tensor dense = Tensor::empty(pixels.dtype(), pixels.shape());
  for (int64_t image = 0; image < pixels.shape()[0]; ++image) {
    HWY_DYNAMIC_DISPATCH(interleave_image)(selected(pixels, 0, image), selected(dense, 0, image));
  }
  return dense;
}

}  // namespace narrowcast::kernels
#endif
