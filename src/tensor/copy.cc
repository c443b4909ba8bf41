#include "tensor/copy.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/errors.h"
#include "narrowcast/interruption.h"
#include "tensor/runs.h"
#include "tensor/views.h"

namespace narrowcast {
namespace {

struct Axis {
  int64_t size = 1;
  int64_t source = 0;
  int64_t target = 0;
};

// Copies four rows of four words as four columns.
void transpose_block(const uint32_t* source, int64_t source_stride, uint32_t* target,
                     int64_t target_stride) {
  using Quad = uint32_t __attribute__((vector_size(16)));
  const auto row = [=](int i) {
    Quad words;
    std::memcpy(&words, source + (i * source_stride), sizeof words);
    return words;
  };
  const auto set_column = [=](int i, Quad words) {
    std::memcpy(target + (i * target_stride), &words, sizeof words);
  };
  const Quad top_left = __builtin_shufflevector(row(0), row(1), 0, 4, 1, 5);
  const Quad top_right = __builtin_shufflevector(row(0), row(1), 2, 6, 3, 7);
  const Quad bottom_left = __builtin_shufflevector(row(2), row(3), 0, 4, 1, 5);
  const Quad bottom_right = __builtin_shufflevector(row(2), row(3), 2, 6, 3, 7);
  set_column(0, __builtin_shufflevector(top_left, bottom_left, 0, 1, 4, 5));
  set_column(1, __builtin_shufflevector(top_left, bottom_left, 2, 3, 6, 7));
  set_column(2, __builtin_shufflevector(top_right, bottom_right, 0, 1, 4, 5));
  set_column(3, __builtin_shufflevector(top_right, bottom_right, 2, 3, 6, 7));
}

template <class T>
void copy_plane(const T* source, T* target, Axis outer, Axis inner);

// The source runs along `outer`, and the target along `inner`.
void transpose_words(const uint32_t* source, uint32_t* target, Axis outer, Axis inner) {
  constexpr int64_t kStrip = 16;
  constexpr int64_t kBand = 256;
  const int64_t rows = outer.size / 4 * 4;
  const int64_t columns = inner.size / 4 * 4;
  for (int64_t band = 0; band < rows; band += kBand) {
    for (int64_t first = 0; first < columns; first += kStrip) {
      for (int64_t i = band; i < std::min(rows, band + kBand); i += 4) {
        for (int64_t j = first; j < std::min(columns, first + kStrip); j += 4) {
          transpose_block(source + i + (j * inner.source), inner.source,
                          target + (i * outer.target) + j, outer.target);
        }
      }
    }
  }
  copy_plane(source + rows, target + (rows * outer.target), {outer.size - rows, 1, outer.target},
             inner);
  copy_plane(source + (columns * inner.source), target + columns, {rows, 1, outer.target},
             {inner.size - columns, inner.source, 1});
}

template <class T>
void copy_plane(const T* source, T* target, Axis outer, Axis inner) {
  constexpr int64_t kShortRow = 8;
  if (inner.size >= kShortRow && inner.target == 1 && (inner.source == 1 || inner.source == 0)) {
    for (int64_t i = 0; i < outer.size; ++i, source += outer.source, target += outer.target) {
      if (inner.source == 1) {
        copy_run(source, inner.size, target);
      } else {
        fill_run(*source, inner.size, target);
      }
    }
    return;
  }
  if (inner.size == 0 || outer.size == 0) return;
  if constexpr (sizeof(T) == 4) {
    if (inner.target == 1 && outer.source == 1 && std::min(inner.size, outer.size) >= 4) {
      transpose_words(source, target, outer, inner);
      return;
    }
  }
  if (inner.size < kShortRow && outer.size > inner.size) std::swap(outer, inner);
  // In strips, so that a transpose uses each cache line whole before it is evicted.
  constexpr int64_t kStrip = 32;
  for (int64_t first = 0; first < inner.size; first += kStrip) {
    const int64_t count = std::min(kStrip, inner.size - first);
    for (int64_t i = 0; i < outer.size; ++i) {
      const T* from = source + (i * outer.source) + (first * inner.source);
      T* to = target + (i * outer.target) + (first * inner.target);
#pragma GCC unroll 4
      for (int64_t j = 0; j < count; ++j) to[j * inner.target] = from[j * inner.source];
    }
  }
}

template <class T>
void copy_axes(const T* source, T* target, const Axis* axes, int count) {
  if (count == 2) {
    copy_plane(source, target, axes[0], axes[1]);
    return;
  }
  for (int64_t i = 0; i < axes->size; ++i) {
    copy_axes(source + (i * axes->source), target + (i * axes->target), axes + 1, count - 1);
  }
}

// Whether the last axis is so short and dense that it can be moved as one wider element.
bool ends_in_words(std::span<const Axis> axes, int64_t element_size, uintptr_t addresses) {
  if (axes.size() < 2) return false;
  const Axis& last = axes.back();
  const int64_t bytes = last.size * element_size;
  return last.source == 1 && last.target == 1 && (bytes == 2 || bytes == 4 || bytes == 8) &&
         addresses % bytes == 0 &&
         std::ranges::all_of(axes.first(axes.size() - 1), [&](const Axis& axis) {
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
  std::array<Axis, Dims::kMaxRank + 2> storage;  // Two axes of size one come first.
  Axis* const axes = storage.data() + 2;
  Axis* end = axes;
  for (int64_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    Axis* place = end++;
    for (; place > axes && place[-1].target < target_strides[axis]; --place) *place = place[-1];
    *place = {shape[axis], source_strides[axis], target_strides[axis]};
  }
  int count = 0;
  for (const Axis* axis = axes; axis < end; ++axis) {
    Axis& last = axes[count - 1];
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
    for (Axis& axis : std::span(axes, count))
      axis = {axis.size, axis.source / size, axis.target / size};
  }
  const auto copy_as = [&]<class T>(T) {
    copy_axes(static_cast<const T*>(source), static_cast<T*>(target), axes - std::max(0, 2 - count),
              std::max(count, 2));
  };
  if (element_size == 1) copy_as(uint8_t{});
  if (element_size == 2) copy_as(uint16_t{});
  if (element_size == 4) copy_as(uint32_t{});
  if (element_size == 8) copy_as(uint64_t{});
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
