#include "tensor/copy.h"

#include <algorithm>

#include "base/errors.h"
#include "narrowcast/interruption.h"
#include "tensor/copy_planes.h"
#include "tensor/views.h"

namespace narrowcast {
namespace {

// Whether the last axis is so short and dense that it can be moved as one wider element.
bool ends_in_words(std::span<const CopyAxis> axes, int64_t element_size, uintptr_t addresses) {
  if (axes.size() < 2) return false;
  const CopyAxis& last = axes.back();
  const int64_t bytes = last.size * element_size;
  return last.source == 1 && last.target == 1 && (bytes == 2 || bytes == 4 || bytes == 8) &&
         addresses % bytes == 0 &&
         std::ranges::all_of(axes.first(axes.size() - 1), [&](const CopyAxis& axis) {
           return (axis.source | axis.target) % last.size == 0;
         });
}

// In memory, of those that can be split.
int64_t outermost_axis(const Tensor& tensor) {
  const Dims order = memory_order(tensor);
  return *std::find_if(order.begin(), order.end(),
                       [&](int64_t a) { return tensor.shape()[a] > 1; });
}

void copy_part(const Tensor& source, const Tensor& target, int64_t axis, int64_t part,
               int64_t parts) {
  const int64_t size = target.shape()[axis];
  const int64_t start = size * part / parts;
  const int64_t count = (size * (part + 1) / parts) - start;
  copy(sliced(source, axis, start, count), sliced(target, axis, start, count));
}

}  // namespace

void copy_strided(const Shape& shape, int64_t element_size, const void* source,
                  const Dims& source_strides, void* target, const Dims& target_strides) {
  if (shape.contains(0)) return;
  std::array<CopyAxis, Dims::kMaxRank + 2> storage;  // Two axes of size one come first.
  CopyAxis* const axes = storage.data() + 2;
  CopyAxis* end = axes;
  for (int64_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    CopyAxis* place = end++;
    for (; place > axes && place[-1].target < target_strides[axis]; --place) *place = place[-1];
    *place = {shape[axis], source_strides[axis], target_strides[axis]};
  }
  int count = 0;
  for (const CopyAxis* axis = axes; axis < end; ++axis) {
    CopyAxis& last = axes[count - 1];
    if (count > 0 && last.source == axis->source * axis->size &&
        last.target == axis->target * axis->size) {
      last = {last.size * axis->size, axis->source, axis->target};
    } else {
      axes[count++] = *axis;
    }
  }
  if (ends_in_words(std::span(axes, count), element_size,
                    reinterpret_cast<uintptr_t>(source) | reinterpret_cast<uintptr_t>(target))) {
    const int64_t size = axes[--count].size;
    element_size *= size;
    for (CopyAxis& axis : std::span(axes, count))
      axis = {axis.size, axis.source / size, axis.target / size};
  }
  copy_planes({axes - std::max(0, 2 - count), axes + count}, element_size, source, target);
}

void copy(const Tensor& source, const Tensor& target) {
  ensure(source.dtype() == target.dtype() && source.shape() == target.shape(),
         "a copy keeps its type and shape");
  constexpr int64_t kMostElementsAtOnce = 16 << 20;
  if (target.size() > kMostElementsAtOnce) {
    for (const int64_t half : {0, 1}) {
      copy_part(source, target, outermost_axis(target), half, 2);
      Interruption::check();
    }
    return;
  }
  copy_strided(source.shape(), size_of(source.dtype()), source.data(), source.strides(),
               target.mutable_data(), target.strides());
}

void copy(const Tensor& source, const Tensor& target, ThreadPool& pool) {
  constexpr int64_t kSmallBytes = 32 << 10;
  if (pool.size() == 1 || target.bytes() < kSmallBytes) {
    copy(source, target);
    return;
  }
  const int64_t axis = outermost_axis(target);
  const int64_t parts = std::min<int64_t>(target.shape()[axis], pool.size());
  pool.run(parts, target.size() / parts / 8,
           [&](int64_t part, int) { copy_part(source, target, axis, part, parts); });
}

Tensor stacked(std::span<const Tensor> slices) {
  const Shape& shape = slices[0].shape();
  Tensor stack = Tensor::empty(slices[0].dtype(), Shape{std::ssize(slices)} + shape);
  int64_t index = 0;
  for (const Tensor& slice : slices) {
    if (slice.shape() != shape) {
      fail("a scanned output changes its shape from {} to {}", to_string(shape),
           to_string(slice.shape()));
    }
    copy(slice, selected(stack, 0, index++));
  }
  return stack;
}

void fill(const Tensor& target, const Tensor& value) {
  copy(value.view(target.shape(), Dims::filled(target.rank(), 0)), target);
}

void copy_padded(const Tensor& source, const Dims& before, const Tensor& value,
                 const Tensor& target, ThreadPool& pool) {
  Tensor inside = target;
  for (int64_t axis = 0; axis < source.rank(); ++axis) {
    const int64_t end = before[axis] + source.shape()[axis];
    const int64_t after = target.shape()[axis] - end;
    if (before[axis] > 0) fill(sliced(inside, axis, 0, before[axis]), value);
    if (after > 0) fill(sliced(inside, axis, end, after), value);
    inside = sliced(inside, axis, before[axis], source.shape()[axis]);
  }
  copy(source, inside, pool);
}

}  // namespace narrowcast
