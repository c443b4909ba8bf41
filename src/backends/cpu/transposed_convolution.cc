#include "backends/cpu/transposed_convolution.h"

#include "backends/cpu/image_patches.h"
#include "backends/cpu/phased_convolution.h"
#include "base/arithmetic.h"
#include "kernels/product.h"
#include "reference/sampling.h"
#include "tensor/copy.h"
#include "tensor/views.h"

namespace narrowcast::cpu {
namespace {

// A product gives what each input pixel adds through each tap, which is then added into the image.
class TransposedConvolution {
 public:
  TransposedConvolution(const Tensor& weights, int64_t groups)
      : groups_(groups),
        group_channels_(weights.shape()[1]),
        taps_(weights.shape().from(2).elements()),
        weights_(by_tap(weights)) {}

  void operator()(const runtime::Call& call) const {
    const Tensor& x = call.input(0);
    const std::optional<Window> window =
        start_transposed_result(call, [](const Window&) { return true; });
    if (!window) return;
    const Dims order = channels_last(x.rank());
    const Tensor image = permuted(call.outputs[0], order);
    const Shape& shape = call.outputs[0].shape();
    const std::vector<int64_t> targets = reference::tap_sources(*window);
    const Tensor pixels = permuted(x, order).contiguous();
    const Tensor addends = Tensor::empty(DType::kF32, {std::ssize(targets), shape[1]});
    for (int64_t item = 0; item < shape[0]; ++item) {
      kernels::multiply({.data = selected(pixels, 0, item).data(),
                         .rows = window->output.elements(),
                         .row_stride = x.shape()[1]},
                        weights_.panels(),
                        {.result = addends.mutable_data(), .result_stride = taps_ * shape[1]},
                        call.pool);
      add_into(selected(image, 0, item), addends, targets, call.pool);
    }
    call.work.multiply_adds = x.size() * taps_ * group_channels_;
  }

 private:
  // [groups, taps and output channels, 1, input channels].
  Tensor by_tap(const Tensor& weights) const {
    const int64_t inputs = weights.shape()[0] / groups_;
    return reshaped(
        permuted(reshaped(weights, {groups_, inputs, group_channels_, taps_}), {0, 3, 2, 1}),
        {groups_, taps_ * group_channels_, 1, inputs});
  }

  // Each thread takes a part of the image, and adds to it in the same order as one alone would.
  void add_into(const Tensor& image, const Tensor& addends, std::span<const int64_t> targets,
                ThreadPool& pool) const {
    const int64_t channels = groups_ * group_channels_;
    const int64_t places = image.size() / channels;
    const int64_t pixels = std::ssize(targets) / taps_;
    const double cost = static_cast<double>(addends.size()) / static_cast<double>(places) / 4;
    pool.run_ranges(places, divide_up(places, pool.size()), cost, [&](int64_t begin, int64_t end) {
      for (int64_t pixel = 0; pixel < pixels; ++pixel) {
        for (int64_t tap = 0; tap < taps_; ++tap) {
          const int64_t target = targets[(tap * pixels) + pixel];
          if (target < begin || target >= end) continue;
          for (int64_t group = 0; group < groups_; ++group) {
            const float* from = addends.data<float>() +
                                (((((pixel * groups_) + group) * taps_) + tap) * group_channels_);
            float* to =
                image.mutable_data<float>() + (target * channels) + (group * group_channels_);
            std::transform(from, from + group_channels_, to, to, std::plus{});
          }
        }
      }
    });
  }

  int64_t groups_;
  int64_t group_channels_;
  int64_t taps_;
  kernels::PackedWeights weights_;
};

}  // namespace

runtime::Kernel transposed_convolution(const ir::Module& module, const ir::Node& node) {
  const Tensor* weights = module.constant(node.inputs[1]);
  if (!weights || weights->dtype() != DType::kF32 || weights->size() == 0) return nullptr;
  const int64_t axes = weights->rank() - 2;
  const int64_t groups = node.attributes.integer("group", 1);
  const Dims strides = node.attributes.dims("strides", Dims::filled(std::max<int64_t>(axes, 0), 1));
  if (axes > 0 && strides.size() == axes && node.attributes.dims("dilations", {}).elements() == 1) {
    bool has_taps_in_each_phase = true;
    bool phases_are_alike = true;
    for (int64_t axis = 0; axis < axes; ++axis) {
      const int64_t taps = weights->shape()[axis + 2];
      has_taps_in_each_phase &= strides[axis] > 0 && strides[axis] <= taps;
      phases_are_alike &= strides[axis] > 0 && taps % strides[axis] == 0;
    }
    if (phases_are_alike && groups == 1 && axes <= 3)
      return shuffled_convolution(*weights, strides);
    // A depthwise one has too little work for each tap to add it up afterwards.
    if (has_taps_in_each_phase && weights->shape()[1] == 1 && weights->shape()[0] == groups)
      return phased_convolution(*weights, node.attributes);
  }
  return TransposedConvolution(*weights, groups);
}

}  // namespace narrowcast::cpu
