#include "backends/cpu/plain_convolution.h"

#include "backends/cpu/borrowed_kernel.h"
#include "ops/registry.h"
#include "tensor/views.h"

namespace narrowcast::cpu {

PlainConvolution::PlainConvolution(const Tensor& weights, ir::Attributes attributes)
    : node_{.op = ir::Op::Conv, .attributes = std::move(attributes)},
      convolver_({.convolution = true, .weights = weights}, node_.attributes, DType::kF32) {}

Tensor PlainConvolution::run(const Tensor& image, const Tensor& bias, std::any& memo,
                             ThreadPool& pool) const {
  const std::array operands{&image};
  const runtime::Call call{node_, operands, {}, pool, &memo};
  const Convolver::Geometry& geometry = convolver_.geometry(call);
  Tensor result = empty_in_order(DType::kF32, geometry.result, channels_last(image.rank()));
  convolver_.run(call, Tensor::scalar(0.0F),
                 {.bias = bias.data<float>(),
                  .result = result.mutable_data(),
                  .result_stride = geometry.result[1],
                  .image_rows = geometry.window.output.elements()});
  return result;
}

void fed_convolution(const runtime::Call& call) {
  // With fewer pixels, transforming the weights takes longer than Winograd's method saves.
  constexpr int64_t kFewestPixelsForWinograd = 1024;
  const Shape shape = ops::result_shape(call.query());
  const Tensor& weights = call.input(1);
  if (weights.size() == 0 || call.input(0).size() == 0) return run_on_reference(call);
  ir::Attributes attributes = call.attributes();
  if (shape.elements() / shape[1] < kFewestPixelsForWinograd) attributes.set("local_bound", 1);
  std::any memo;
  call.outputs[0] =
      PlainConvolution(weights, std::move(attributes))
          .run(call.input(0), call.optional(2) ? call.input(2).contiguous() : Tensor{}, memo,
               call.pool);
  call.work.multiply_adds = shape.elements() * (weights.size() / shape[1]);
}

}  // namespace narrowcast::cpu
