#include "backends/cpu/resize_kernel.h"

#include "backends/cpu/borrowed_kernel.h"
#include "kernels/resample.h"
#include "ops/registry.h"
#include "reference/resize.h"

namespace narrowcast::cpu {
namespace {

struct ResizePlan {
  // What it was made for.
  Shape input;
  std::vector<std::pair<int64_t, double>> samplings;
  std::vector<std::optional<kernels::AxisFilter>> filters;
};

kernels::AxisFilter filter_for(const runtime::Call& call, const ops::Sampling& sampling,
                               int64_t length) {
  const reference::Filter exact(call.attributes(), sampling, length);
  int64_t most_taps = 0;
  for (int64_t place = 0; place < exact.size(); ++place)
    most_taps = std::max(most_taps, std::ssize(exact[place]));
  return {length, exact.size(), most_taps,
          [&](int64_t place, std::vector<kernels::AxisFilter::Tap>& taps) {
            for (const auto& [pixel, weight] : exact[place])
              taps.push_back({pixel, static_cast<float>(weight)});
          }};
}

void resize(const runtime::Call& call) {
  constexpr int64_t kLongestAxis = 1 << 24;
  const Tensor& x = call.input(0);
  const Shape shape = ops::result_shape(call.query());
  if (x.size() == 0 || shape.elements() == 0 || std::ranges::max(shape + Shape{0}) > kLongestAxis ||
      std::ranges::max(x.shape() + Shape{0}) > kLongestAxis) {
    return run_on_reference(call);
  }
  std::vector<std::pair<int64_t, double>> samplings;
  samplings.reserve(x.rank());
  for (int64_t axis = 0; axis < x.rank(); ++axis)
    samplings.emplace_back(shape[axis], ops::sampling(call.query(), axis).scale);
  const auto* plan = std::any_cast<ResizePlan>(call.memo);
  if (!plan || plan->input != x.shape() || plan->samplings != samplings) {
    ResizePlan made{x.shape(), samplings};
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      const ops::Sampling sampling = ops::sampling(call.query(), axis);
      made.filters.emplace_back();
      if (!sampling.changes_nothing())
        made.filters.back() = filter_for(call, sampling, x.shape()[axis]);
    }
    plan = &call.memo->emplace<ResizePlan>(std::move(made));
  }
  const bool is_nearest = call.attributes().text("mode", "nearest") == "nearest";
  call.outputs[0] = kernels::resample(
      x, plan->filters, is_nearest ? kernels::Mixing::kCopy : kernels::Mixing::kWeightedSum,
      call.pool);
}

}  // namespace

runtime::Kernel resize_kernel(const ir::Node& node) {
  if (node.attributes.text("coordinate_transformation_mode", "") == "tf_crop_and_resize")
    return nullptr;
  return resize;
}

}  // namespace narrowcast::cpu
