#include "backends/cpu/image_patches.h"

#include "tensor/copy.h"
#include "tensor/views.h"

namespace narrowcast::cpu {
namespace {

// The offset of each index of `shape`, in row-major order.
std::vector<int64_t> all_offsets(const Shape& shape, const Dims& strides) {
  std::vector<int64_t> all(shape.elements());
  int64_t known = 1;
  for (int64_t axis = shape.size() - 1; axis >= 0 && !all.empty(); known *= shape[axis--]) {
    const int64_t stride = strides[axis];
    for (int64_t index = 1; index < shape[axis]; ++index) {
      for (int64_t i = 0; i < known; ++i) all[(index * known) + i] = all[i] + (index * stride);
    }
  }
  return all;
}

Dims times(Dims dims, const Dims& factors) {
  for (int64_t axis = 0; axis < dims.size(); ++axis) dims[axis] *= factors[axis];
  return dims;
}

}  // namespace

Dims channels_last(int64_t rank) { return axis_last(rank, 1); }

Tensor dense_pixels(const Tensor& image, ThreadPool& pool) {
  Tensor source = permuted(image, channels_last(image.rank()));
  if (source.is_contiguous()) return source;
  Tensor dense = Tensor::empty(source.dtype(), source.shape());
  copy(source, dense, pool);
  return dense;
}

ImagePatches::ImagePatches(const Shape& image, const Window& window, Layout layout)
    : shape_(permuted(image, channels_last(image.size()))),
      before_(Dims{0} + window.before + Dims{0}),
      slack_(layout.slack),
      rows_(image[0] * window.output.elements()) {
  const int64_t spatial = window.input.size();
  for (int64_t axis = 0; axis < spatial; ++axis) {
    const int64_t reach = window.reach(axis, window.output[axis]);
    shape_[axis + 1] = std::max(reach, window.before[axis] + window.input[axis]);
  }
  shape_.elements();  // It fails if the padding is too large.
  const Dims strides = row_major_strides(shape_);
  const Dims pixel_strides = strides.slice(1, spatial + 1);
  segments_ = all_offsets(window.kernel.slice(0, spatial - (layout.merges_taps ? 1 : 0)),
                          times(pixel_strides, window.dilations));
  if (window.output != shape_.slice(1, spatial + 1) || window.strides != Dims::filled(spatial, 1)) {
    row_offsets_ = all_offsets(Shape{shape_[0]} + window.output,
                               Dims{strides[0]} + times(pixel_strides, window.strides));
  }
}

Tensor ImagePatches::padded(const Tensor& image, const Tensor& filler, ThreadPool& pool) const {
  Tensor source = permuted(image, channels_last(image.rank()));
  if (source.shape() == shape_ && source.is_contiguous() && slack_ == 0) return source;
  const Tensor storage = Tensor::empty(image.dtype(), {shape_.elements() + slack_});
  // Only integer products have slack, and they multiply it by zero.
  std::memset(storage.mutable_data() + storage.bytes() - slack_, 0, slack_);
  Tensor target = storage.view(shape_, row_major_strides(shape_));
  if (filler.size() == 1 || source.shape() == shape_) {
    copy_padded(source, before_, filler, target, pool);
    return target;
  }
  for (int64_t index = 0; index < shape_[0]; ++index) {
    copy_padded(sliced(source, 0, index, 1), before_, sliced(filler, 0, index, 1),
                sliced(target, 0, index, 1), pool);
  }
  return target;
}

ImagePatches::Rows ImagePatches::rows_of(const Tensor& image, const Tensor& zero_point,
                                         ThreadPool& pool) const {
  Rows rows{padded(image, zero_point, pool)};
  rows.patches = {.data = rows.padded.data(),
                  .dtype = image.dtype(),
                  .zero_point = zero_code(zero_point),
                  .rows = rows_,
                  .row_stride = shape_.back(),
                  .row_offsets = row_offsets_.empty() ? nullptr : row_offsets_.data(),
                  .segments = segments_};
  return rows;
}

}  // namespace narrowcast::cpu
