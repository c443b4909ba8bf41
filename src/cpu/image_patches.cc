#include "cpu/image_patches.h"

#include "tensor/copy.h"
#include "tensor/views.h"

namespace narrowcast::cpu {
namespace {

// The offset of each index of `shape`, in row-major order.
Tensor all_offsets(const Shape& shape, const Dims& strides) {
  Tensor offsets = Tensor::empty(DType::kI64, {shape.elements()});
  if (offsets.size() == 0) return offsets;
  auto* all = offsets.mutable_data<int64_t>();
  all[0] = 0;
  int64_t known = 1;
  for (int64_t axis = shape.size() - 1; axis >= 0; known *= shape[axis--]) {
    const int64_t stride = strides[axis];
    for (int64_t index = 1; index < shape[axis]; ++index) {
      for (int64_t i = 0; i < known; ++i) all[(index * known) + i] = all[i] + (index * stride);
    }
  }
  return offsets;
}

Dims times(Dims dims, const Dims& factors) {
  for (int64_t axis = 0; axis < dims.size(); ++axis) dims[axis] *= factors[axis];
  return dims;
}

}  // namespace

Dims channels_last(int64_t rank) { return axis_last(rank, 1); }

ImagePatches::ImagePatches(const Tensor& image, const ops::Window& window, const Tensor& filler,
                           Layout layout, ThreadPool& pool)
    : padded_(permuted(image, channels_last(image.rank()))) {
  const int64_t spatial = window.input.size();
  Shape shape = padded_.shape();
  for (int64_t axis = 0; axis < spatial; ++axis) {
    const int64_t reach = ((window.output[axis] - 1) * window.strides[axis]) +
                          ((window.kernel[axis] - 1) * window.dilations[axis]) + 1;
    shape[axis + 1] = std::max(reach, window.before[axis] + window.input[axis]);
  }
  const Dims strides = row_major_strides(shape);
  if (shape != padded_.shape() || !padded_.is_contiguous() || layout.slack > 0) {
    const Tensor storage = Tensor::empty(image.dtype(), {shape.elements() + layout.slack});
    fill(sliced(storage, 0, shape.elements(), layout.slack), filler);
    const Tensor target = storage.view(shape, strides);
    copy_padded(padded_, Dims{0} + window.before + Dims{0}, filler, target, pool);
    padded_ = target;
  }

  const Dims pixel_strides = strides.slice(1, spatial + 1);
  segments_ = all_offsets(window.kernel.slice(0, spatial - (layout.merges_taps ? 1 : 0)),
                          times(pixel_strides, window.dilations));
  patches_ = {.data = padded_.data(),
              .dtype = image.dtype(),
              .rows = shape[0] * window.output.elements(),
              .row_stride = shape.back(),
              .segments = {segments_.data<int64_t>(), static_cast<size_t>(segments_.size())}};
  if (window.output != shape.slice(1, spatial + 1) || window.strides != Dims::filled(spatial, 1)) {
    row_offsets_ = all_offsets(Shape{shape[0]} + window.output,
                               Dims{strides[0]} + times(pixel_strides, window.strides));
    patches_.row_offsets = row_offsets_.data<int64_t>();
  }
}

}  // namespace narrowcast::cpu
