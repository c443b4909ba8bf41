#include "integer/network_builder.h"

#include "base/arithmetic.h"
#include "base/errors.h"
#include "tensor/views.h"

namespace narrowcast::integer {
namespace {

// Axes of one element have no place in memory.
Dims long_axes(const Shape& shape, const Dims& order) {
  Dims axes;
  for (const int64_t axis : order) {
    if (shape[axis] != 1) axes.push_back(axis);
  }
  return axes;
}

Dims long_axes(const Shape& shape) { return long_axes(shape, Dims::range(0, shape.size())); }

int64_t place_of(int64_t axis, const Dims& order) {
  return std::ranges::find(order, axis) - order.begin();
}

// With axes that stay neighbours merged.
Transpose transpose_of(const View& x, const Dims& order) {
  const Dims from = long_axes(x.shape, x.order);
  const Dims to = long_axes(x.shape, order);
  Transpose transpose;
  Dims places;
  for (int64_t i = 0; i < from.size(); ++i) {
    if (i > 0 && place_of(from[i], to) == place_of(from[i - 1], to) + 1) {
      transpose.shape.back() *= x.shape[from[i]];
    } else {
      transpose.shape.push_back(x.shape[from[i]]);
      places.push_back(place_of(from[i], to));
    }
  }
  if (places.size() > Transpose::kMostAxes)
    fail("it would reorder {} axes; expected at most {}", places.size(), Transpose::kMostAxes);
  transpose.order = Dims::range(0, places.size());
  std::ranges::sort(transpose.order, {}, [&](int64_t axis) { return places[axis]; });
  return transpose;
}

Window plain_window(const Dims& input, const Dims& kernel) {
  return {input,
          kernel,
          {1, 1},
          {1, 1},
          {0, 0},
          {0, 0},
          {input[0] - kernel[0] + 1, input[1] - kernel[1] + 1}};
}

// A signal is an image of one line.
Window in_two_axes(const Window& w) {
  if (w.input.size() == 2) return w;
  const Dims one{1};
  const Dims none{0};
  return {one + w.input,   one + w.kernel, one + w.strides, one + w.dilations,
          none + w.before, none + w.after, one + w.output};
}

// TOSA's limit at level 8K.
constexpr int64_t kLongestSide = 8192;

void check_window(const Window& window) {
  for (int64_t axis = 0; axis < 2; ++axis) {
    const int64_t longest =
        std::max({window.kernel[axis] * window.dilations[axis], window.strides[axis],
                  window.before[axis], window.after[axis]});
    if (longest > kLongestSide)
      fail("its window spans {}; expected at most {}", longest, kLongestSide);
    if (window.reach(axis, window.output[axis]) <= window.before[axis])
      fail("all its windows lie in the padding");
  }
}

}  // namespace

Axis View::along(int64_t axis) const {
  const Shape sizes = permuted(shape, order);
  const int64_t place = place_of(axis, order);
  return {sizes.slice(0, place).elements(), sizes[place], sizes.from(place + 1).elements()};
}

std::optional<Axis> View::along_broadcast(const Shape& small) const {
  const Shape sizes = Shape::filled(shape.size() - small.size(), 1) + small;
  Axis axis;
  for (const int64_t i : long_axes(shape, order)) {
    if (sizes[i] != 1 && axis.inner > 1) return std::nullopt;
    (sizes[i] != 1 ? axis.length : axis.length > 1 ? axis.inner : axis.outer) *= shape[i];
  }
  return axis;
}

void NetworkBuilder::work_on(std::string origin, ir::ValueId result) {
  origin_ = std::move(origin);
  result_ = result;
}

void NetworkBuilder::enter_loop(int64_t rounds) {
  if (loop_) fail("a loop cannot be inside another");
  loop_ = network_.rounds.size();
  network_.rounds.push_back(rounds);
}

void NetworkBuilder::name(const View& view, ir::ValueId value) {
  Buffer& buffer = network_.buffers[view.buffer];
  buffer.shape = view.shape;
  buffer.order = view.order;
  buffer.values.push_back(value);
  if (buffer.ranged_like != ir::kAbsent) buffer.ranged_like = value;
}

View NetworkBuilder::add(Operation operation, const std::vector<View>& operands, const Shape& shape,
                         const Dims& order) {
  if (shape.elements() == 0) fail("its result is empty");
  Layer layer{std::move(operation), {}, network_.buffers.size(), origin_, loop_};
  if (layer.window()) check_window(*layer.window());
  for (const View& operand : operands) layer.inputs.push_back(operand.buffer);
  network_.buffers.push_back({shape, order, layer.moves() ? ir::kAbsent : result_});
  return {network_.layers.emplace_back(std::move(layer)).output, shape, order};
}

void NetworkBuilder::add_into(Operation operation, const View& operand, const View& target) {
  network_.layers.push_back(
      {std::move(operation), {operand.buffer}, target.buffer, origin_, loop_});
}

View NetworkBuilder::constant(const Tensor& tensor, const Dims& order) {
  std::vector<double> values = permuted(tensor, order).to_vector<double>();
  if (!std::ranges::all_of(values, [](double value) { return std::isfinite(value); }))
    fail("a constant holds NaN or infinity, which integers cannot");
  network_.buffers.push_back({tensor.shape(), order, ir::kAbsent, {}, std::move(values)});
  return {network_.buffers.size() - 1, tensor.shape(), order, false};
}

View NetworkBuilder::arranged(const View& x, const Dims& order) {
  if (long_axes(x.shape, x.order) == long_axes(x.shape, order))
    return {x.buffer, x.shape, order, x.is_exclusive};
  return add(transpose_of(x, order), {x}, x.shape, order);
}

View NetworkBuilder::with_innermost(const View& x, int64_t axis) {
  return arranged(x, x.order.without(place_of(axis, x.order)) + Dims{axis});
}

View NetworkBuilder::with_neighbours(const View& x, const Shape& small) {
  if (x.along_broadcast(small)) return x;
  Dims order = x.order;
  std::stable_partition(order.begin(), order.end(), [&](int64_t axis) { return small[axis] == 1; });
  return arranged(x, order);
}

View NetworkBuilder::repeated(const View& x, int64_t axis, int64_t times) {
  if (times == 1) return x;
  const Axis along = x.along(axis);
  Shape shape = x.shape;
  shape[axis] *= times;
  return add(Concat{along.outer * along.length}, std::vector(times, x), shape, x.order);
}

View NetworkBuilder::reshaped(const View& x, const Shape& shape) {
  const Dims before = long_axes(x.shape);
  const Dims after = long_axes(shape);
  if (permuted(x.shape, before) != permuted(shape, after)) {
    const View dense = arranged(x, Dims::range(0, x.shape.size()));
    return {dense.buffer, shape, Dims::range(0, shape.size()), dense.is_exclusive};
  }
  Dims order;
  for (int64_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) order.push_back(axis);
  }
  for (const int64_t axis : long_axes(x.shape, x.order))
    order.push_back(after[place_of(axis, before)]);
  return {x.buffer, shape, order, x.is_exclusive};
}

View NetworkBuilder::sliced(const View& x, int64_t axis, Slice slice) {
  slice.along = x.along(axis);
  if (slice.count == x.shape[axis] && (!slice.is_reversed || slice.count == 1)) return x;
  Shape shape = x.shape;
  shape[axis] = slice.count;
  const Layer* writer = slice.advance != 0 ? sole_writer(x) : nullptr;
  const auto* dense = writer && !writer->loop ? writer->as<Convolution>() : nullptr;
  if (!dense || !dense->is_pointwise() || slice.along.inner % dense->channels != 0)
    return add(slice, {x}, shape, x.order);

  // A recurrent layer projects all its steps at once. One at a time takes far less memory.
  Layer moved = *writer;
  auto& step = std::get<Convolution>(moved.operation);
  const int64_t pixels = shape.elements() / step.channels;
  step.window = plain_window({1, pixels}, {1, 1});
  slice.along.inner = slice.along.inner / step.channels * step.input_channels;
  const View rows = add(slice, {{moved.inputs[0]}}, {pixels, step.input_channels}, {0, 1});
  const View result = add(moved.operation, {rows}, shape, x.order);
  network_.layers.back().low = moved.low;
  network_.layers.back().high = moved.high;
  return result;
}

View NetworkBuilder::joined(std::vector<View> parts, int64_t axis, const Dims& order) {
  if (parts.size() == 1) return parts[0];
  Shape shape = parts[0].shape;
  shape[axis] = 0;
  for (View& part : parts) {
    part = arranged(part, order);
    shape[axis] += part.shape[axis];
  }
  return add(Concat{parts[0].along(axis).outer}, parts, shape, order);
}

View NetworkBuilder::channels_last(const View& image) {
  if (image.shape.size() > 4) fail("it has three or more spatial axes; expected one or two");
  if (image.shape[0] != 1) fail("it has a batch of {}; expected samples of one", image.shape[0]);
  return arranged(image, axis_last(image.shape.size(), 1));
}

View NetworkBuilder::convolved(const View& x, const Window& window, const Tensor& weights,
                               std::vector<double> bias, ir::ValueId product) {
  const View image = channels_last(x);
  const int64_t channels = weights.shape()[0];
  const int64_t inputs = weights.shape()[1];
  const int64_t groups = x.shape[1] / inputs;
  bias.resize(channels);
  if (inputs == 1 && groups > 1 && channels > groups)
    return convolved(repeated(image, 1, channels / groups), window, weights, bias, ir::kAbsent);
  if (groups == 1 || inputs == 1) {
    return add(Convolution{in_two_axes(window), x.shape[1], channels, groups > 1,
                           permuted(weights, image.order).to_vector<double>(), bias, product},
               {image}, Shape{1, channels} + window.output, image.order);
  }
  const int64_t each = channels / groups;
  std::vector<View> parts;
  parts.reserve(groups);
  for (int64_t group = 0; group < groups; ++group) {
    parts.push_back(convolved(sliced(image, 1, {.start = group * inputs, .count = inputs}), window,
                              narrowcast::sliced(weights, 0, group * each, each),
                              {&bias[group * each], &bias[group * each] + each}, ir::kAbsent));
  }
  return joined(parts, 1, image.order);
}

// Pixels of the result that have the same remainders by the strides meet the same taps. Each such
// phase becomes channels of a plain convolution, which are then interleaved.
View NetworkBuilder::deconvolved(const View& x, const Window& window, const Tensor& weights,
                                 const std::vector<double>& bias) {
  const View image = channels_last(x);
  const Window w = in_two_axes(window);
  const auto [inputs, channels] = std::pair(weights.shape()[0], weights.shape()[1]);
  Window plain = plain_window(w.output, {1, 1});
  for (int64_t axis = 0; axis < 2; ++axis) {
    if (w.before[axis] < 0) fail("its padding is negative");
    plain.kernel[axis] = divide_up(w.kernel[axis], w.strides[axis]);
    plain.before[axis] = plain.kernel[axis] - 1;
    plain.output[axis] = divide_up(w.input[axis] + w.before[axis], w.strides[axis]);
  }
  Convolution phases{plain, inputs, w.strides.elements() * channels};
  const std::vector<double> given = weights.to_vector<double>();
  const Shape layout = w.strides + Shape{channels} + plain.kernel + Shape{inputs};
  Dims at = Dims::filled(layout.size(), 0);
  do {
    const auto tap = [&](int64_t axis) {
      return ((plain.before[axis] - at[axis + 3]) * w.strides[axis]) + at[axis];
    };
    const bool exists = tap(0) < w.kernel[0] && tap(1) < w.kernel[1];
    const int64_t filter = (at[5] * channels) + at[2];
    phases.weights.push_back(
        exists ? given[(((filter * w.kernel[0]) + tap(0)) * w.kernel[1]) + tap(1)] : 0);
  } while (advance(at, layout));
  for (int64_t c = 0; c < phases.channels; ++c)
    phases.bias.push_back(bias.empty() ? 0 : bias[c % channels]);

  const Shape apart = plain.output + Shape{w.strides[0], w.strides[1] * channels};
  const View sums = add(std::move(phases), {image}, apart, {0, 1, 2, 3});
  View result{arranged(sums, {0, 2, 1, 3}).buffer,
              {1, channels, plain.output[0] * w.strides[0], plain.output[1] * w.strides[1]},
              {0, 2, 3, 1}};
  for (int64_t axis = 0; axis < 2; ++axis)
    result = sliced(result, axis + 2, {.start = w.before[axis], .count = w.input[axis]});
  return reshaped(result, Shape{1, channels} + window.input);
}

View NetworkBuilder::multiplied(const View& x, const Tensor& weights, ir::ValueId product) {
  const int64_t last = x.shape.size() - 1;
  const View rows = with_innermost(x, last);
  const int64_t channels = weights.shape()[1];
  const Shape others = x.shape.slice(0, last);
  return add(Convolution{plain_window({1, others.elements()}, {1, 1}), x.shape[last], channels,
                         false, permuted(weights, {1, 0}).to_vector<double>(),
                         std::vector<double>(channels), product},
             {rows}, others + Shape{channels}, rows.order);
}

View NetworkBuilder::pooled(const View& x, const Window& window, bool takes_largest) {
  if (window.dilations.elements() != 1) fail("a pool cannot be dilated");
  const View image = channels_last(x);
  const double gain = 1 / static_cast<double>(window.kernel.elements());
  return add(Pool{in_two_axes(window), x.shape[1], takes_largest, gain}, {image},
             x.shape.slice(0, 2) + window.output, image.order);
}

View NetworkBuilder::reduced(const View& x, const Dims& axes, bool takes_largest, double gain) {
  Shape shape = x.shape;
  Shape summed = Shape::filled(shape.size(), 1);
  for (const int64_t axis : axes) std::swap(shape[axis], summed[axis]);
  if (summed.elements() == 1) return x;
  const View dense = with_neighbours(x, summed);
  const auto [outer, length, inner] = dense.along_broadcast(summed).value_or(Axis{});
  // An image keeps its lines, as NPUs limit each side of a window.
  const Dims sides = long_axes(summed, dense.order);
  int64_t lines = outer == 1 && sides.size() > 1 ? summed[sides[0]] : 1;
  if (std::max(lines, length / lines) > kLongestSide) {
    for (lines = std::llround(std::sqrt(length)); length % lines != 0;) --lines;
  }
  Window window = plain_window({outer * lines, length / lines}, {lines, length / lines});
  window.strides[0] = lines;
  window.output[0] = outer;
  return add(Pool{window, inner, takes_largest, gain}, {dense}, shape, dense.order);
}

View NetworkBuilder::combined(View first, View second, Arithmetic arithmetic) {
  const Shape shape = broadcast_shapes(first.shape, second.shape);
  if (first.shape.elements() != shape.elements() ||
      (second.shape.elements() == shape.elements() &&
       !network_.buffers[first.buffer].constant.empty())) {
    std::swap(first, second);
    if (arithmetic.negated) arithmetic.negated = 1 - *arithmetic.negated;
  }
  if (first.shape.elements() != shape.elements())
    fail("both of its operands are broadcast; expected one to have the result's shape");
  first = reshaped(first, shape);
  second = reshaped(second, Shape::filled(shape.size() - second.shape.size(), 1) + second.shape);
  first = with_neighbours(first, second.shape);
  arithmetic.along = first.along_broadcast(second.shape).value_or(Axis{});
  return add(arithmetic, {first, arranged(second, first.order)}, shape, first.order);
}

Layer* NetworkBuilder::sole_writer(const View& x) {
  const auto found = std::ranges::find(network_.layers, x.buffer, &Layer::output);
  return x.is_exclusive && found != network_.layers.end() ? &*found : nullptr;
}

bool NetworkBuilder::try_to_clamp(const View& x, double low, double high) {
  Layer* layer = sole_writer(x);
  if (!layer || layer->moves() || !(low <= 0 && high >= 0)) return false;
  if (!layer->as<Convolution>() && !layer->as<Pool>() && !layer->as<Arithmetic>()) return false;
  layer->low = std::max(layer->low, low);
  layer->high = std::min(layer->high, high);
  return true;
}

bool NetworkBuilder::try_to_scale(const View& x, std::span<const double> gain,
                                  std::span<const double> shift) {
  Layer* layer = sole_writer(x);
  auto* product = layer ? std::get_if<Convolution>(&layer->operation) : nullptr;
  const auto count = std::ssize(gain);
  if (!product || std::isfinite(layer->low) || std::isfinite(layer->high) ||
      (count != 1 && count != product->channels)) {
    return false;
  }
  for (int64_t i = 0; i < std::ssize(product->weights); ++i)
    product->weights[i] *= gain[i / product->depth() % count];
  for (int64_t c = 0; c < product->channels; ++c)
    product->bias[c] = (product->bias[c] * gain[c % count]) + shift[c % count];
  return true;
}

View NetworkBuilder::made_scalable(const View& x, int64_t channels) {
  const int64_t pixels = x.shape.elements() / channels;
  const Dims axes = long_axes(x.shape, x.order);
  const int64_t lines = axes.size() > 2 ? x.shape[axes[0]] : 1;
  return add(Convolution{plain_window({lines, pixels / lines}, {1, 1}), channels, channels, true,
                         std::vector(channels, 1.0), std::vector(channels, 0.0)},
             {x}, x.shape, x.order);
}

}  // namespace narrowcast::integer
