#include "ops/movement.h"

#include "base/errors.h"
#include "tensor/views.h"

namespace narrowcast::ops {

SliceBounds slice_bounds(const Query& query) {
  const Shape& shape = *query.shape(0);
  const Dims starts = query.dims(1).value_or(Dims{});
  const Dims ends = query.dims(2).value_or(Dims{});
  const Dims axes =
      resolve_axes(query.dims(3).value_or(Dims::range(0, starts.size())), shape.size());
  const Dims steps = query.dims(4).value_or(Dims::filled(starts.size(), 1));
  if (ends.size() != starts.size() || axes.size() != starts.size() ||
      steps.size() != starts.size()) {
    fail("starts, ends, axes and steps must have the same length");
  }
  SliceBounds bounds{Dims::filled(shape.size(), 0), shape, Dims::filled(shape.size(), 1)};
  for (int64_t i = 0; i < axes.size(); ++i) {
    if (steps[i] == 0) fail("a step cannot be zero");
    const int64_t size = shape[axes[i]];
    if (size == kDynamic || size == 0) continue;
    const int64_t step = std::clamp(steps[i], -size, size);
    const int64_t highest = step > 0 ? size : size - 1;
    const auto position = [&](int64_t given, int64_t lowest) {
      return std::clamp(given < 0 ? given + size : given, lowest, highest);
    };
    const int64_t start = position(starts[i], 0);
    const int64_t distance = position(ends[i], step > 0 ? 0 : -1) - start;
    bounds.start[axes[i]] = start;
    bounds.step[axes[i]] = step;
    bounds.count[axes[i]] = std::max<int64_t>(0, (distance + step - (step > 0 ? 1 : -1)) / step);
  }
  return bounds;
}

Padding padding(const Query& query) {
  constexpr int64_t kLargestPad = int64_t{1} << 48;
  const int64_t rank = query.shape(0)->size();
  const Dims axes = resolve_axes(query.dims(3).value_or(Dims::range(0, rank)), rank);
  if (query.size(1) != 2 * axes.size()) {
    fail("expected {} pads for {} axes, but got {}", 2 * axes.size(), axes.size(), query.size(1));
  }
  const Tensor pads = query.data(1)->contiguous(DType::kI64);
  const auto pad = [&](int64_t i) {
    return std::clamp(pads.data<int64_t>()[i], -kLargestPad, kLargestPad);
  };
  Padding result{Dims::filled(rank, 0), Dims::filled(rank, 0)};
  for (int64_t i = 0; i < axes.size(); ++i) {
    result.before[axes[i]] = pad(i);
    result.after[axes[i]] = pad(i + axes.size());
  }
  return result;
}

Dims transpose_order(const ir::Attributes& attributes, int64_t rank) {
  Dims reversed = Dims::range(0, rank);
  std::ranges::reverse(reversed);
  const Dims order = attributes.dims("perm", reversed);
  if (order.size() != rank) fail("perm has {} axes, but the input has {}", order.size(), rank);
  return resolve_axes(order, rank);
}

Dims reported_dimensions(const ir::Attributes& attributes, const Shape& shape) {
  const auto position = [&](std::string_view name, int64_t absent) {
    const int64_t given = attributes.integer(name, absent);
    return std::clamp<int64_t>(given < 0 ? given + shape.size() : given, 0, shape.size());
  };
  const int64_t start = position("start", 0);
  return shape.slice(start, std::max(start, position("end", shape.size())));
}

}  // namespace narrowcast::ops
