#include "runtime/movement.h"

#include "base/errors.h"
#include "ops/movement.h"
#include "ops/registry.h"
#include "tensor/copy.h"
#include "tensor/reader.h"
#include "tensor/views.h"

namespace narrowcast::runtime {
namespace {

using ir::Op;

void identity(const Call& call) { call.outputs[0] = call.input(0); }

void reshape(const Call& call) {
  call.outputs[0] = reshaped(call.input(0), ops::result_shape(call.query()));
}

void transpose(const Call& call) {
  const Tensor& x = call.input(0);
  call.outputs[0] = permuted(x, ops::transpose_order(call.attributes(), x.rank()));
}

void slice(const Call& call) {
  const auto [start, count, step] = ops::slice_bounds(call.query());
  const Tensor& x = call.input(0);
  Dims strides = x.strides();
  for (int64_t axis = 0; axis < x.rank(); ++axis) strides[axis] *= step[axis];
  call.outputs[0] = x.view(count, strides, offset_of(start, x.strides()));
}

void broadcast(const Call& call) {
  call.outputs[0] = broadcast_to(call.input(0), ops::result_shape(call.query()));
}

void tile(const Call& call) {
  const Shape shape = ops::result_shape(call.query());
  Tensor x = call.input(0);
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (shape[axis] == x.shape()[axis]) continue;
    const int64_t outer = x.shape().slice(0, axis).elements();
    const int64_t inner = x.shape().from(axis).elements();
    const Tensor repeated =
        broadcast_to(reshaped(x, {outer, 1, inner}), {outer, shape[axis] / x.shape()[axis], inner});
    x = reshaped(repeated, shape.slice(0, axis + 1) + x.shape().from(axis + 1));
  }
  call.outputs[0] = x;
}

void concat(const Call& call) {
  const Shape shape = ops::result_shape(call.query());
  const int64_t axis = resolve_axis(call.attributes().integer("axis", 0), shape.size());
  const Tensor* largest = *std::ranges::max_element(call.inputs, {}, &Tensor::size);
  const Tensor result = empty_in_order(largest->dtype(), shape, memory_order(*largest));
  int64_t start = 0;
  for (const Tensor* part : call.inputs) {
    copy(*part, sliced(result, axis, start, part->shape()[axis]), call.pool);
    start += part->shape()[axis];
  }
  call.outputs[0] = result;
}

// The position inside 0 to size - 1 that a mode other than "constant" reads for `position`.
int64_t folded_position(std::string_view mode, int64_t position, int64_t size) {
  if (mode == "edge" || size == 1) return std::clamp<int64_t>(position, 0, size - 1);
  const int64_t period = mode == "wrap" ? size : 2 * (size - 1);
  const int64_t phase = ((position % period) + period) % period;
  return phase < size ? phase : period - phase;
}

// Fills the ends of `axis` from the `size` elements between them, which start at `before`.
void fill_border(std::string_view mode, const Tensor& result, int64_t axis, int64_t before,
                 int64_t size) {
  const int64_t length = result.shape()[axis];
  if (length == size) return;
  if (size == 0) fail("cannot pad an empty axis in mode {}", in_quotes(mode));
  const Shape shape = result.shape().without(axis);
  const Dims strides = result.strides().without(axis);
  const int64_t element = size_of(result.dtype());
  const auto place = [&](int64_t i) {
    return result.mutable_data() + (i * result.strides()[axis] * element);
  };
  for (int64_t i = 0; i < length - size; ++i) {
    const int64_t target = i < before ? i : i + size;
    const int64_t source = before + folded_position(mode, target - before, size);
    copy_strided(shape, element, place(source), strides, place(target), strides);
  }
}

void pad(const Call& call) {
  const Shape shape = ops::result_shape(call.query());
  auto [before, after] = ops::padding(call.query());
  Tensor x = call.input(0);
  if (before == after && shape == x.shape()) {
    call.outputs[0] = x;
    return;
  }
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    // A negative pad may reach past the data, into what the other end adds.
    const int64_t size = x.shape()[axis];
    const int64_t first = std::clamp<int64_t>(-before[axis], 0, size);
    x = sliced(x, axis, first, std::clamp(size + after[axis], first, size) - first);
    before[axis] = std::clamp<int64_t>(before[axis], 0, shape[axis]);
  }
  const Tensor* value = call.optional(2);
  const Tensor filler = value && value->size() > 0 ? *value : Tensor::zeros(x.dtype(), {});
  const Tensor result = empty_in_order(x.dtype(), shape, memory_order(x));
  copy_padded(x, before, filler, result, call.pool);
  const std::string_view mode = call.attributes().text("mode", "constant");
  for (int64_t axis = 0; axis < x.rank() && mode != "constant"; ++axis) {
    fill_border(mode, result, axis, before[axis], x.shape()[axis]);
  }
  call.outputs[0] = result;
}

void shape(const Call& call) {
  const Dims sizes = ops::reported_dimensions(call.attributes(), call.input(0).shape());
  call.outputs[0] =
      Tensor::copy_of(DType::kI64, {sizes.size()}, sizes.begin(), sizes.size() * sizeof(int64_t));
}

void size(const Call& call) { call.outputs[0] = Tensor::scalar(call.input(0).size()); }

void constant_of_shape(const Call& call) {
  const auto* given = call.attributes().find<Tensor>("value");
  const Tensor value = given ? reshaped(*given, {}) : Tensor::scalar(0.0F);
  call.outputs[0] = broadcast_to(value, ops::result_shape(call.query()));
}

constexpr Movement kMovements[] = {
    {Op::Identity, identity}, {Op::Reshape, reshape},
    {Op::Flatten, reshape},   {Op::Squeeze, reshape},
    {Op::Unsqueeze, reshape}, {Op::Transpose, transpose},
    {Op::Slice, slice},       {Op::Expand, broadcast},
    {Op::Tile, tile},         {Op::Concat, concat},
    {Op::Pad, pad},           {Op::Shape, shape},
    {Op::Size, size},         {Op::ConstantOfShape, constant_of_shape},
};

}  // namespace

std::span<const Movement> movements() { return kMovements; }

}  // namespace narrowcast::runtime
