#include "integer/layer_inputs.h"

#include "ops/window.h"
#include "tensor/views.h"

namespace narrowcast::integer {
namespace {

// A row for each window of an image with its channels first, or for a spread of them.
Tensor windows_of(const Tensor& image, const Window& window) {
  constexpr int64_t kMostWindows = 1024;
  const Tensor pixels = permuted(image, axis_last(image.rank(), 1)).contiguous(DType::kF32);
  const int64_t channels = image.shape()[1];
  const int64_t all = window.output.elements();
  const int64_t count = std::min(all, kMostWindows);
  const Dims strides = pixels.strides().slice(1, image.rank() - 1);
  const Tensor rows = Tensor::zeros(DType::kF32, {count, window.kernel.elements() * channels});
  auto* next = rows.mutable_data<float>();
  for (int64_t row = 0; row < count; ++row) {
    Dims tap = Dims::filled(strides.size(), 0);
    do {
      int64_t offset = 0;
      bool is_inside = true;
      for (int64_t axis = strides.size() - 1, rest = row * all / count; axis >= 0;
           rest /= window.output[axis--]) {
        const int64_t place = (rest % window.output[axis] * window.strides[axis]) +
                              (tap[axis] * window.dilations[axis]) - window.before[axis];
        is_inside &= place >= 0 && place < window.input[axis];
        offset += place * strides[axis];
      }
      if (is_inside) std::copy_n(pixels.data<float>() + offset, channels, next);
      next += channels;
    } while (advance(tap, window.kernel));
  }
  return rows;
}

}  // namespace

LayerInputs::LayerInputs(const ir::Module& module, ThreadPool& pool)
    : module_(module), pool_(pool) {
  ir::for_each_node(module.graph, [&](const ir::Node& node) {
    const Tensor* weights = module.constant(node.input(1));
    if (weights && (node.op == ir::Op::Conv || (node.op == ir::Op::MatMul && weights->rank() == 2)))
      readers_.emplace(node.inputs[0], &node);
  });
}

void LayerInputs::on_value(ir::ValueId id, Tensor& tensor) {
  constexpr int64_t kDeepest = 2304;  // Its matrix takes 42 MB, and each plan factors it.
  for (auto [at, end] = readers_.equal_range(id); at != end; ++at) {
    const ir::Node& node = *at->second;
    const bool convolves = node.op == ir::Op::Conv;
    const Shape& weights = module_.constant(node.inputs[1])->shape();
    const int64_t depth = convolves ? weights.from(1).elements() : weights[0];
    LayerInput& input = inputs_[node.output()];
    input.channels.add(tensor, convolves ? 1 : -1);
    if (depth > kDeepest || node.attributes.integer("group", 1) > 1) continue;
    const Tensor rows =
        convolves ? windows_of(tensor, ops::window(node.attributes, tensor.shape().from(2),
                                                   weights.from(2)))
                  : reshaped(tensor, {tensor.size() / depth, depth});
    input.gram.add(rows, pool_);
    input.windows += static_cast<double>(rows.shape()[0]);
  }
}

const LayerInput* LayerInputs::of(ir::ValueId product) const {
  const auto found = inputs_.find(product);
  return found == inputs_.end() ? nullptr : &found->second;
}

}  // namespace narrowcast::integer
