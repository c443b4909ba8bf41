#include "runtime/movement.h"

#include "base/errors.h"
#include "kernels/axes.h"
#include "ops/movement.h"
#include "ops/registry.h"
#include "tensor/copy.h"
#include "tensor/reader.h"
#include "tensor/views.h"

namespace narrowcast::runtime {
namespace {

using ir::Op;

void identity(const Call& call) { call.outputs[0] = call.input(0); }

// Where `to` can be cut so that as many elements come before as before `axis` in `from`.
std::optional<int64_t> same_cut(const Shape& from, int64_t axis, const Shape& to) {
  const int64_t before = from.slice(0, axis).elements();
  for (int64_t cut = 0, count = 1; count <= before; count *= to[cut++]) {
    if (count == before) return cut;
  }
  return std::nullopt;
}

bool reshapes_in_place(const Tensor& x, const Shape& shape) {
  if (x.is_contiguous() || x.size() <= 1) return true;
  Shape runs = x.shape();
  Dims strides = x.strides();
  kernels::merge_axes(runs, std::array{&strides}, 1);
  return std::ranges::all_of(Dims::range(1, runs.size()),
                             [&](int64_t axis) { return same_cut(runs, axis, shape).has_value(); });
}

// In a copy, the axes that take in the innermost one stay innermost. So an image whose channels are
// shuffled is still channels-last, as the next convolution wants it.
void reshape(const Call& call) {
  const Tensor& x = call.input(0);
  const Shape shape = ops::result_shape(call.query());
  if (reshapes_in_place(x, shape)) {
    call.outputs[0] = reshaped(x, shape);
    return;
  }
  int64_t first = 0;
  for (const int64_t axis : memory_order(x)) first = x.shape()[axis] > 1 ? axis : first;
  int64_t end = first + 1;
  const auto cut = [&](int64_t axis) { return same_cut(x.shape(), axis, shape).value_or(-1); };
  while (cut(first) < 0) --first;
  while (cut(end) < 0) ++end;
  const auto moved_last = [](int64_t from, int64_t to, int64_t rank) {
    return Dims::range(0, from) + Dims::range(to, rank) + Dims::range(from, to);
  };
  const Tensor source = permuted(x, moved_last(first, end, x.rank()));
  const Dims order = moved_last(cut(first), cut(end), shape.size());
  const Tensor dense = Tensor::empty(x.dtype(), source.shape());
  copy(source, dense, call.pool);
  call.outputs[0] = permuted(reshaped(dense, permuted(shape, order)), inverse_permutation(order));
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
