#include "backends/cpu/pool_kernel.h"

#include "backends/cpu/image_patches.h"
#include "kernels/pool.h"
#include "kernels/resample.h"
#include "kernels/window_lines.h"
#include "ops/window.h"
#include "tensor/views.h"

namespace narrowcast::cpu {
namespace {

// What follows from an image's shape. Each way to pool is prepared when it is first taken.
struct PoolPlan {
  Window window;
  mutable std::optional<std::vector<float>> divisors;
  mutable std::optional<std::vector<std::optional<kernels::AxisFilter>>> filters;
};

std::vector<float> divisors_for(const ir::Node& node, const Window& window) {
  std::vector<float> divisors(node.op == ir::Op::AveragePool ? window.output.elements() : 0);
  const bool count_padding = node.attributes.flag("count_include_pad");
  Dims position = Dims::filled(window.output.size(), 0);
  for (float& divisor : divisors) {
    divisor = static_cast<float>(ops::averaged_taps(window, position, count_padding));
    advance(position, window.output);
  }
  return divisors;
}

// By the image's axis. There are none if a window is long, or holds only padding.
std::vector<std::optional<kernels::AxisFilter>> filters_for(const ir::Node& node,
                                                            const Window& window) {
  constexpr int64_t kMostTaps = 32;
  const bool count_padding = node.attributes.flag("count_include_pad");
  std::vector<std::optional<kernels::AxisFilter>> filters(2);
  for (int64_t axis = 0; axis < window.input.size(); ++axis) {
    if (window.kernel[axis] > kMostTaps || window.input[axis] > INT32_MAX) return {};
    const Window line{{window.input[axis]},     {window.kernel[axis]}, {window.strides[axis]},
                      {window.dilations[axis]}, {window.before[axis]}, {window.after[axis]},
                      {window.output[axis]}};
    std::vector<std::vector<kernels::AxisFilter::Tap>> taps(line.output[0]);
    for (int64_t place = 0; place < line.output[0]; ++place) {
      const int64_t start = (place * line.strides[0]) - line.before[0];
      const auto [first, end] = kernels::taps_inside(line, 0, start);
      if (first == end) return {};
      const float weight = 1 / static_cast<float>(ops::averaged_taps(line, {place}, count_padding));
      for (int64_t tap = first; tap < end; ++tap)
        taps[place].push_back({start + (tap * line.dilations[0]), weight});
    }
    filters.emplace_back(std::in_place, taps, line.input[0]);
  }
  return filters;
}

}  // namespace

void pool_kernel(const runtime::Call& call) {
  const Tensor& x = call.input(0);
  const PoolPlan& plan = call.for_this_shape(
      [&](const Shape& image) { return PoolPlan{ops::pool_window(call.attributes(), image)}; });
  const Shape shape = x.shape().slice(0, 2) + plan.window.output;
  // An image that lies in planes is pooled as it lies.
  if (x.dtype() == DType::kF32 && x.size() > 0 && shape.elements() > 0 && x.shape().back() > 1 &&
      x.strides().back() == 1) {
    if (!plan.filters) plan.filters = filters_for(call.node, plan.window);
    if (!plan.filters->empty()) {
      using enum kernels::Mixing;
      call.outputs[0] = kernels::resample(
          x, *plan.filters, call.node.op == ir::Op::MaxPool ? kMaximum : kWeightedSum, call.pool);
      return;
    }
  }
  if (!plan.divisors) plan.divisors = divisors_for(call.node, plan.window);
  call.outputs[0] = empty_in_order(x.dtype(), shape, channels_last(x.rank()));
  kernels::pool_image(dense_pixels(x, call.pool), plan.window, *plan.divisors,
                      call.outputs[0].mutable_data(), call.pool);
}

}  // namespace narrowcast::cpu
