#include "backends/cpu/planar_pool.h"

#include "base/arithmetic.h"
#include "kernels/window_lines.h"
#include "ops/window.h"
#include "tensor/copy.h"
#include "tensor/views.h"

namespace narrowcast::cpu {
namespace {

Window line_of(const Window& window, int64_t axis) {
  return {{window.input[axis]},     {window.kernel[axis]}, {window.strides[axis]},
          {window.dilations[axis]}, {window.before[axis]}, {window.after[axis]},
          {window.output[axis]}};
}

int64_t start_of(const Window& line, int64_t place) {
  return (place * line.strides[0]) - line.before[0];
}

int64_t reach_of(const Window& line) { return ((line.kernel[0] - 1) * line.dilations[0]) + 1; }

// For `count` places from `first` on, which read `length` elements from `source` on.
kernels::AxisFilter filter_for(const ir::Node& node, const Window& line, int64_t first,
                               int64_t count, int64_t source, int64_t length) {
  const bool count_padding = node.attributes.flag("count_include_pad");
  return {length, count, std::min(line.kernel[0], length),
          [&](int64_t place, std::vector<kernels::AxisFilter::Tap>& taps) {
            const int64_t start = start_of(line, first + place);
            const auto [begin, end] = kernels::taps_inside(line, 0, start);
            const int64_t divisor = end - begin == line.kernel[0]
                                        ? end - begin
                                        : ops::averaged_taps(line, {first + place}, count_padding);
            for (int64_t tap = begin; tap < end; ++tap) {
              taps.push_back(
                  {start + (tap * line.dilations[0]) - source, 1 / static_cast<float>(divisor)});
            }
          }};
}

}  // namespace

bool PlanarPool::suits(const Window& window) {
  constexpr int64_t kMostTaps = 32;
  for (int64_t axis = 0; axis < window.input.size(); ++axis) {
    const int64_t length = window.input[axis];
    const int64_t last = ((window.output[axis] - 1) * window.strides[axis]) - window.before[axis];
    if (window.kernel[axis] > kMostTaps || length > INT32_MAX || last >= length ||
        window.dilations[axis] > length ||
        window.before[axis] > (window.kernel[axis] - 1) * window.dilations[axis]) {
      return false;
    }
  }
  return true;
}

PlanarPool::PlanarPool(const ir::Node& node, const Window& window, const Shape& image)
    : result_(image.slice(0, 2) + window.output),
      stride_(window.strides.back()),
      mixing_(node.op == ir::Op::MaxPool ? kernels::Mixing::kMaximum
                                         : kernels::Mixing::kWeightedSum) {
  constexpr int64_t kStretch = 256;
  // So many lines pay for a filter of any length.
  constexpr int64_t kManyLines = 48;
  const int64_t last = window.input.size() - 1;
  std::vector<std::optional<kernels::AxisFilter>> outer(2);
  for (int64_t axis = 0; axis < last; ++axis) {
    outer.emplace_back(
        filter_for(node, line_of(window, axis), 0, window.output[axis], 0, window.input[axis]));
  }
  const Window line = line_of(window, last);
  const int64_t length = line.input[0];
  const int64_t places = line.output[0];
  const int64_t head = divide_up(line.before[0], stride_);
  const int64_t inside = ((length - reach_of(line) - start_of(line, head)) / stride_) + 1;
  const int64_t stretches = inside / kStretch;
  if (stretches < 4 || image.size() == Shape::kMaxRank || image.elements() / length >= kManyLines) {
    outer.emplace_back(filter_for(node, line, 0, places, 0, length));
    parts_.push_back({0, 0, 1, std::move(outer)});
    return;
  }
  outer.emplace_back();
  const auto add = [&](int64_t first, int64_t each, int64_t count) {
    if (each == 0) return;
    const int64_t source = std::max<int64_t>(start_of(line, first), 0);
    const int64_t end = std::min(start_of(line, first + each - 1) + reach_of(line), length);
    parts_.push_back({first, source, count, outer});
    parts_.back().filters.emplace_back(filter_for(node, line, first, each, source, end - source));
  };
  add(0, head, 1);
  add(head, kStretch, stretches);
  add(head + (stretches * kStretch), places - head - (stretches * kStretch), 1);
}

Tensor PlanarPool::run(const Tensor& x, ThreadPool& pool) const {
  if (std::ssize(parts_[0].filters) == x.rank())
    return kernels::resample(x, parts_[0].filters, mixing_, pool);
  const int64_t last = x.rank() - 1;
  Tensor result = Tensor::empty(DType::kF32, result_);
  for (const Stretches& part : parts_) {
    // NOLINTNEXTLINE(*-unchecked-optional-access): the last axis always has one.
    const kernels::AxisFilter& filter = *part.filters.back();
    const auto cut = [&](const Tensor& whole, int64_t first, int64_t each, int64_t step) {
      return whole.view(whole.shape().slice(0, last) + Shape{part.count, each},
                        whole.strides().slice(0, last) + Dims{step, 1}, first);
    };
    const Tensor stretches =
        cut(x, part.first_source, filter.input_length, filter.length * stride_);
    copy(kernels::resample(stretches.contiguous(), part.filters, mixing_, pool),
         cut(result, part.first_place, filter.length, filter.length), pool);
  }
  return result;
}

}  // namespace narrowcast::cpu
