#include "backends/cpu/phased_convolution.h"

#include <deque>

#include "backends/cpu/plain_convolution.h"
#include "base/arithmetic.h"
#include "ops/registry.h"
#include "ops/window.h"
#include "tensor/copy.h"
#include "tensor/views.h"

namespace narrowcast::cpu {
namespace {

// [inputs, outputs in a group, ...] as [outputs, inputs in a group, ...].
Tensor as_plain_filters(const Tensor& weights, int64_t groups) {
  const Shape& shape = weights.shape();
  const Tensor grouped =
      reshaped(weights, {groups, shape[0] / groups, shape[1], shape.from(2).elements()});
  return reshaped(permuted(grouped, {0, 2, 1, 3}),
                  Shape{groups * shape[1], shape[0] / groups} + shape.from(2));
}

// Whether the result reaches beyond what any tap does.
bool has_bare_pixels(const Window& window) {
  for (int64_t axis = 0; axis < window.input.size(); ++axis) {
    if (window.before[axis] < 0 ||
        window.before[axis] + window.input[axis] > window.reach(axis, window.output[axis])) {
      return true;
    }
  }
  return false;
}

class PhasedConvolution {
 public:
  PhasedConvolution(const Tensor& weights, const ir::Attributes& attributes)
      : strides_(attributes.dims("strides", Dims::filled(weights.rank() - 2, 1))) {
    const int64_t groups = attributes.integer("group", 1);
    const Tensor filters = as_plain_filters(weights, groups);
    Dims phase = Dims::filled(strides_.size(), 0);
    do {
      // Its taps, from the last to the first, over every pixel that any of them reaches.
      Tensor taps = filters;
      ir::Ints pads(2 * phase.size());
      for (int64_t axis = 0; axis < phase.size(); ++axis) {
        const int64_t step = strides_[axis];
        const int64_t count = divide_up(filters.shape()[axis + 2] - phase[axis], step);
        taps = sliced(taps, axis + 2, phase[axis] + ((count - 1) * step), count, -step);
        pads[axis] = pads[axis + phase.size()] = count - 1;
      }
      phases_->emplace_back(taps.contiguous(), ir::Attributes{{"group", groups}, {"pads", pads}});
    } while (advance(phase, strides_));
  }

  void operator()(const runtime::Call& call) const {
    const Tensor& x = call.input(0);
    const std::optional<Window> window = start_transposed_result(call, has_bare_pixels);
    if (!window) return;
    const Dims order = channels_last(x.rank());
    const Tensor bias = call.optional(2) ? call.input(2).contiguous() : Tensor{};
    const Tensor image = permuted(dense_pixels(x, call.pool), inverse_permutation(order));
    if (!call.memo->has_value()) call.memo->emplace<std::vector<std::any>>(phases_->size());
    std::any* memo = std::any_cast<std::vector<std::any>&>(*call.memo).data();
    Dims phase = Dims::filled(strides_.size(), 0);
    for (const PlainConvolution& convolution : *phases_) {
      place(convolution.run(image, bias, *memo++, call.pool), phase, *window, call.outputs[0],
            call.pool);
      advance(phase, strides_);
    }
    call.work.multiply_adds = x.size() * (call.input(1).size() / x.shape()[1]);
  }

 private:
  // Pixel i of a phase is pixel i * stride + phase - padding of the result.
  static void place(Tensor part, const Dims& phase, const Window& window, Tensor result,
                    ThreadPool& pool) {
    for (int64_t axis = 0; axis < phase.size(); ++axis) {
      const int64_t step = window.strides[axis];
      const int64_t shift = phase[axis] - window.before[axis];
      const int64_t first = divide_up(std::max<int64_t>(-shift, 0), step);
      const int64_t end =
          std::min(part.shape()[axis + 2],
                   divide_up(std::max<int64_t>(window.input[axis] - shift, 0), step));
      if (end <= first) return;
      part = sliced(part, axis + 2, first, end - first);
      result = sliced(result, axis + 2, (first * step) + shift, end - first, step);
    }
    copy(part, result, pool);
  }

  Dims strides_;
  std::shared_ptr<std::deque<PlainConvolution>> phases_ =
      std::make_shared<std::deque<PlainConvolution>>();
};

class ShuffledConvolution {
 public:
  ShuffledConvolution(const Tensor& weights, const Dims& strides)
      : channels_(weights.shape()[1]), strides_(strides) {
    // Tap t * stride + phase becomes tap count - 1 - t of that phase's filters.
    const Tensor dense = weights.contiguous();
    const int64_t axes = strides.size();
    Shape taps = dense.shape().from(2);
    Dims tap_strides = dense.strides().from(2);
    ir::Ints pads(2 * axes);
    int64_t last = 0;
    for (int64_t axis = 0; axis < axes; ++axis) {
      taps[axis] /= strides[axis];
      tap_strides[axis] *= -strides[axis];
      pads[axis] = pads[axis + axes] = taps[axis] - 1;
      last -= (taps[axis] - 1) * tap_strides[axis];
    }
    const Shape inputs{dense.shape()[0]};
    const Tensor filters = dense.view(
        strides + Shape{channels_} + inputs + taps,
        dense.strides().from(2) + Dims{dense.strides()[1], dense.strides()[0]} + tap_strides, last);
    convolution_ = std::make_shared<PlainConvolution>(
        reshaped(filters, Shape{strides.elements() * channels_} + inputs + taps).contiguous(),
        ir::Attributes{{"pads", pads}});
  }

  void operator()(const runtime::Call& call) const {
    const Tensor& x = call.input(0);
    const Shape shape = ops::result_shape(call.query());
    if (x.size() == 0 || shape.elements() == 0) {
      start_transposed_result(call, has_bare_pixels);
      return;
    }
    const Window window =
        ops::transposed_window(call.attributes(), x.shape().from(2), call.input(1).shape().from(2));
    const Shape phases{strides_.elements(), channels_};
    const Tensor bias =
        call.optional(2)
            ? reshaped(broadcast_to(call.input(2), phases), {phases.elements()}).contiguous()
            : Tensor{};
    Tensor whole = shuffled(convolution_->run(x, bias, *call.memo, call.pool), call.pool);
    const bool is_part = has_bare_pixels(window);
    if (is_part) start_transposed_result(call, has_bare_pixels);
    Tensor target = call.outputs[0];
    for (int64_t axis = 0; axis < strides_.size(); ++axis) {
      const int64_t shift = window.before[axis];
      const int64_t first = std::max<int64_t>(shift, 0);
      const int64_t count = std::min(whole.shape()[axis + 2], shift + shape[axis + 2]) - first;
      if (count <= 0) return;
      whole = sliced(whole, axis + 2, first, count);
      if (is_part) target = sliced(target, axis + 2, first - shift, count);
    }
    if (is_part) {
      copy(whole, target, call.pool);
    } else {
      call.outputs[0] = whole;
    }
    call.work.multiply_adds = x.size() * (call.input(1).size() / x.shape()[1]);
  }

 private:
  // Each pixel's phases become neighbouring pixels. Along one axis they lie so already.
  Tensor shuffled(const Tensor& phases, ThreadPool& pool) const {
    const int64_t axes = strides_.size();
    const Dims last = channels_last(phases.rank());
    const Shape pixels = phases.shape().from(2);
    Dims order{0};
    Shape shape{phases.shape()[0]};
    for (int64_t axis = 0; axis < axes; ++axis) {
      order = order + Dims{1 + axis, 1 + axes + axis};
      shape.push_back(pixels[axis] * strides_[axis]);
    }
    Tensor image = permuted(
        reshaped(permuted(phases, last), Shape{shape[0]} + pixels + strides_ + Shape{channels_}),
        order + Dims{1 + (2 * axes)});
    if (!image.is_contiguous()) {
      const Tensor apart = std::exchange(image, Tensor::empty(DType::kF32, image.shape()));
      copy(apart, image, pool);
    }
    return permuted(reshaped(image, shape + Shape{channels_}), inverse_permutation(last));
  }

  int64_t channels_;
  Dims strides_;
  std::shared_ptr<PlainConvolution> convolution_;
};

}  // namespace

runtime::Kernel shuffled_convolution(const Tensor& weights, const Dims& strides) {
  return ShuffledConvolution(weights, strides);
}

std::optional<Window> start_transposed_result(const runtime::Call& call,
                                              bool (*needs_bias)(const Window&)) {
  const Tensor& x = call.input(0);
  const Dims order = channels_last(x.rank());
  call.outputs[0] = empty_in_order(DType::kF32, ops::result_shape(call.query()), order);
  const Tensor pixels = permuted(call.outputs[0], order);
  if (pixels.size() == 0) return std::nullopt;
  std::optional<Window> window;
  if (x.size() > 0)
    window =
        ops::transposed_window(call.attributes(), x.shape().from(2), call.input(1).shape().from(2));
  if (!window || needs_bias(*window)) {
    const Tensor bias = call.optional(2) ? call.input(2) : Tensor::scalar(0.0F);
    copy(broadcast_to(bias, pixels.shape()), pixels, call.pool);
  }
  return window;
}

runtime::Kernel phased_convolution(const Tensor& weights, const ir::Attributes& attributes) {
  return PhasedConvolution(weights, attributes);
}

}  // namespace narrowcast::cpu
