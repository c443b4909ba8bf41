#pragma once

#include <span>

#include "narrowcast/tensor.h"

namespace narrowcast {

Dims row_major_strides(const Shape& shape);

/// `axis`, counted from the end if it is negative. Fails if a tensor of `rank` has no such axis.
int64_t resolve_axis(int64_t axis, int64_t rank);

/// The shape that both broadcast to, by NumPy's rules. Either may have dynamic dimensions.
Shape broadcast_shapes(const Shape& first, const Shape& second);

/// result[i] = dims[order[i]].
Dims permuted(const Dims& dims, const Dims& order);
Dims inverse_permutation(const Dims& order);
/// The permutation that makes `axis` the last and keeps the others in order.
Dims axis_last(int64_t rank, int64_t axis);

Tensor permuted(const Tensor& tensor, const Dims& order);
Tensor broadcast_to(const Tensor& tensor, const Shape& shape);
Tensor sliced(const Tensor& tensor, int64_t axis, int64_t start, int64_t count, int64_t step = 1);
/// The slice at `index`, without its axis.
Tensor selected(const Tensor& tensor, int64_t axis, int64_t index);
/// A view where the strides allow one, and otherwise a copy.
Tensor reshaped(const Tensor& tensor, const Shape& shape);

/// The axes from outermost to innermost in memory: {0, 2, 3, 1} for a channels-last image.
Dims memory_order(const Tensor& tensor);
/// The shape that `operands` broadcast to, and the memory order of the largest among them.
std::pair<Shape, Dims> common_layout(std::span<const Tensor* const> operands);
/// A tensor without gaps whose axes lie in memory in `order`.
Tensor empty_in_order(DType dtype, const Shape& shape, const Dims& order);
/// `tensor` without gaps and with its axes in `order` in memory; copied only if it is not so yet.
Tensor dense_in_order(const Tensor& tensor, const Dims& order);

/// Steps `index` to the next in row-major order. False once it wraps round to all zeros.
bool advance(Dims& index, const Shape& shape);
int64_t offset_of(const Dims& index, const Dims& strides);
/// The offset of the element that is number `position` in row-major order.
int64_t offset_at(int64_t position, const Shape& shape, const Dims& strides);

}  // namespace narrowcast
