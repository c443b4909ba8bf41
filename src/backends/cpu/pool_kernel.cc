#include "backends/cpu/pool_kernel.h"

#include "backends/cpu/image_patches.h"
#include "kernels/pool.h"
#include "ops/window.h"
#include "tensor/views.h"

namespace narrowcast::cpu {
namespace {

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
  const auto& [window, divisors] = call.for_this_shape([&](const Shape& image) {
    const Window made = ops::pool_window(call.attributes(), image);
    return std::pair(made, divisors_for(call.node, made));
  });
  call.outputs[0] =
      empty_in_order(x.dtype(), x.shape().slice(0, 2) + window.output, channels_last(x.rank()));
  kernels::pool_image(dense_pixels(x, call.pool), window, divisors, call.outputs[0].mutable_data(),
                      call.pool);
}

}  // namespace narrowcast::cpu
