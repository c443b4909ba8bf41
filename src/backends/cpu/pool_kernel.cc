#include "backends/cpu/pool_kernel.h"

#include "backends/cpu/image_patches.h"
#include "backends/cpu/planar_pool.h"
#include "kernels/pool.h"
#include "ops/window.h"
#include "tensor/views.h"

namespace narrowcast::cpu {
namespace {

// What follows from an image's shape. Each way to pool is prepared when it is first taken.
struct PoolPlan {
  Window window;
  mutable std::optional<std::vector<float>> divisors;
  mutable std::optional<PlanarPool> planar;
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

}  // namespace

void pool_kernel(const runtime::Call& call) {
  const Tensor& x = call.input(0);
  const PoolPlan& plan = call.for_this_shape(
      [&](const Shape& image) { return PoolPlan{ops::pool_window(call.attributes(), image)}; });
  const Shape shape = x.shape().slice(0, 2) + plan.window.output;
  // An image that lies in planes is pooled as it lies.
  if (x.dtype() == DType::kF32 && x.size() > 0 && shape.elements() > 0 && x.shape().back() > 1 &&
      x.strides().back() == 1 && PlanarPool::suits(plan.window)) {
    if (!plan.planar) plan.planar.emplace(call.node, plan.window, x.shape());
    call.outputs[0] = plan.planar->run(x, call.pool);
    return;
  }
  if (!plan.divisors) plan.divisors = divisors_for(call.node, plan.window);
  call.outputs[0] = empty_in_order(x.dtype(), shape, channels_last(x.rank()));
  kernels::pool_image(dense_pixels(x, call.pool), plan.window, *plan.divisors,
                      call.outputs[0].mutable_data(), call.pool);
}

}  // namespace narrowcast::cpu
