#include "tensor/views.h"

#include <cstdlib>
#include <optional>

#include "base/errors.h"

namespace narrowcast {
namespace {

// Strides that walk `tensor`'s elements, in their row-major order, as `shape`.
std::optional<Dims> strides_for(const Tensor& tensor, const Shape& shape) {
  Dims strides = Dims::filled(shape.size(), 0);
  int64_t source = tensor.rank() - 1;
  int64_t run = 1;  // Elements left in the current evenly strided run of source axes.
  int64_t stride = 1;
  for (int64_t axis = shape.size() - 1; axis >= 0; --axis) {
    for (; run % shape[axis] != 0; --source) {
      if (tensor.shape()[source] == 1) continue;
      if (run == 1) stride = tensor.strides()[source];
      if (tensor.strides()[source] != stride * run) return std::nullopt;
      run *= tensor.shape()[source];
    }
    strides[axis] = stride;
    stride *= shape[axis];
    run /= shape[axis];
  }
  return strides;
}

}  // namespace

Dims row_major_strides(const Shape& shape) {
  Dims strides = shape;
  int64_t stride = 1;
  for (int64_t axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

int64_t resolve_axis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) fail("axis {} is out of range for rank {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Shape broadcast_shapes(const Shape& first, const Shape& second) {
  const bool first_longer = first.size() >= second.size();
  Shape result = first_longer ? first : second;
  int64_t axis = std::abs(first.size() - second.size());
  for (const int64_t size : first_longer ? second : first) {
    int64_t& merged = result[axis++];
    if (merged == 1 || (merged == kDynamic && size != 1)) {
      merged = size;
    } else if (size != merged && size != 1 && size != kDynamic) {
      fail("shapes {} and {} do not broadcast", to_string(first), to_string(second));
    }
  }
  return result;
}

Dims permuted(const Dims& dims, const Dims& order) {
  Dims result = order;
  for (int64_t& entry : result) entry = dims[entry];
  return result;
}

Dims inverse_permutation(const Dims& order) {
  Dims inverse = order;
  for (int64_t i = 0; i < order.size(); ++i) inverse[order[i]] = i;
  return inverse;
}

Dims axis_last(int64_t rank, int64_t axis) {
  return Dims::range(0, rank).without(axis) + Dims{axis};
}

Tensor permuted(const Tensor& tensor, const Dims& order) {
  return tensor.view(permuted(tensor.shape(), order), permuted(tensor.strides(), order));
}

Tensor broadcast_to(const Tensor& tensor, const Shape& shape) {
  if (tensor.shape() == shape) return tensor;
  if (broadcast_shapes(tensor.shape(), shape) != shape) {
    fail("shape {} does not broadcast to {}", to_string(tensor.shape()), to_string(shape));
  }
  Dims strides = Dims::filled(shape.size() - tensor.rank(), 0);
  for (int64_t axis = 0; axis < tensor.rank(); ++axis) {
    strides.push_back(tensor.shape()[axis] == 1 ? 0 : tensor.strides()[axis]);
  }
  return tensor.view(shape, strides);
}

Tensor sliced(const Tensor& tensor, int64_t axis, int64_t start, int64_t count, int64_t step) {
  Shape shape = tensor.shape();
  Dims strides = tensor.strides();
  shape[axis] = count;
  if (count > 1) strides[axis] *= step;
  return tensor.view(shape, strides, start * tensor.strides()[axis]);
}

Tensor selected(const Tensor& tensor, int64_t axis, int64_t index) {
  return tensor.view(tensor.shape().without(axis), tensor.strides().without(axis),
                     index * tensor.strides()[axis]);
}

Tensor reshaped(const Tensor& tensor, const Shape& shape) {
  if (shape.elements() != tensor.size()) {
    fail("cannot reshape {} to {}", to_string(tensor.shape()), to_string(shape));
  }
  if (!tensor.is_contiguous()) {
    if (const auto strides = strides_for(tensor, shape)) return tensor.view(shape, *strides);
  }
  return tensor.contiguous().view(shape, row_major_strides(shape));
}

Dims memory_order(const Tensor& tensor) {
  Dims order = Dims::range(0, tensor.rank());
  const auto stride = [&](int64_t place) {
    return tensor.shape()[order[place]] > 1 ? std::abs(tensor.strides()[order[place]]) : 0;
  };
  // Axes that say nothing about the layout (of size one, or broadcast) keep their places.
  for (int64_t outer = 0; outer < order.size(); ++outer) {
    for (int64_t inner = outer + 1; inner < order.size() && stride(outer) != 0; ++inner) {
      if (stride(inner) > stride(outer)) std::swap(order[outer], order[inner]);
    }
  }
  return order;
}

std::pair<Shape, Dims> common_layout(std::span<const Tensor* const> operands) {
  Shape shape = operands[0]->shape();
  const Tensor* largest = operands[0];
  for (const Tensor* operand : operands.subspan(1)) {
    shape = broadcast_shapes(shape, operand->shape());
    if (operand->size() > largest->size()) largest = operand;
  }
  return {shape, memory_order(broadcast_to(*largest, shape))};
}

Tensor empty_in_order(DType dtype, const Shape& shape, const Dims& order) {
  return permuted(Tensor::empty(dtype, permuted(shape, order)), inverse_permutation(order));
}

Tensor dense_in_order(const Tensor& tensor, const Dims& order) {
  return permuted(permuted(tensor, order).contiguous(), inverse_permutation(order));
}

bool advance(Dims& index, const Shape& shape) {
  for (int64_t axis = shape.size() - 1; axis >= 0; --axis) {
    if (++index[axis] < shape[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

int64_t offset_of(const Dims& index, const Dims& strides) {
  int64_t offset = 0;
  for (int64_t axis = 0; axis < index.size(); ++axis) offset += index[axis] * strides[axis];
  return offset;
}

int64_t offset_at(int64_t position, const Shape& shape, const Dims& strides) {
  int64_t offset = 0;
  for (int64_t axis = shape.size() - 1; axis >= 0 && position > 0; --axis) {
    offset += position % shape[axis] * strides[axis];
    position /= shape[axis];
  }
  return offset;
}

}  // namespace narrowcast
