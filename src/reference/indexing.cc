#include "tensor/index.h"

#include "base/poller.h"
#include "ops/registry.h"
#include "reference/families.h"
#include "tensor/copy.h"
#include "tensor/reader.h"
#include "tensor/views.h"

namespace narrowcast::reference {
namespace {

// A tensor of `shape` whose i-th slice is the slice of `data`, from `first_axis` on, that lies
// `offset(i)` elements into it.
Tensor collect(const Tensor& data, int64_t first_axis, const Shape& shape,
               FunctionRef<int64_t(int64_t)> offset) {
  Tensor result = Tensor::empty(data.dtype(), shape);
  if (result.size() == 0) return result;
  const Tensor slice = data.view(data.shape().from(first_axis), data.strides().from(first_axis));
  const Dims dense = row_major_strides(slice.shape());
  const bool contiguous = slice.is_contiguous();
  const int64_t element = size_of(data.dtype());
  const int64_t bytes = slice.bytes();
  Poller poller;
  for (int64_t i = 0; i < result.size() / slice.size(); ++i) {
    poller.advance(bytes);
    const std::byte* source = data.data() + (offset(i) * element);
    std::byte* target = result.mutable_data() + (i * bytes);
    if (contiguous) {
      std::memcpy(target, source, bytes);
    } else {
      copy_strided(slice.shape(), element, source, slice.strides(), target, dense);
    }
  }
  return result;
}

void gather(const Call& call) {
  const Tensor& data = call.input(0);
  const int64_t axis = resolve_axis(call.attributes().integer("axis", 0), data.rank());
  const int64_t size = data.shape()[axis];
  if (call.input(1).rank() == 0) {
    call.outputs[0] = selected(data, axis, resolve_index(scalar_of<int64_t>(call.input(1)), size));
    return;
  }
  const Tensor indices = call.input(1).contiguous(DType::kI64);
  const Shape outer = data.shape().slice(0, axis);
  call.outputs[0] = collect(data, axis + 1, ops::result_shape(call.query()), [&](int64_t i) {
    const int64_t index = resolve_index(indices.data<int64_t>()[i % indices.size()], size);
    return offset_at(i / indices.size(), outer, data.strides()) + (index * data.strides()[axis]);
  });
}

void gather_elements(const Call& call) {
  const Shape shape = ops::result_shape(call.query());
  const Tensor& data = call.input(0);
  const int64_t axis = resolve_axis(call.attributes().integer("axis", 0), data.rank());
  const Tensor indices = call.input(1).contiguous(DType::kI64);
  Dims others = data.strides();
  others[axis] = 0;
  call.outputs[0] = collect(data, data.rank(), shape, [&](int64_t i) {
    const int64_t index = resolve_index(indices.data<int64_t>()[i], data.shape()[axis]);
    return offset_at(i, shape, others) + (index * data.strides()[axis]);
  });
}

void gather_nd(const Call& call) {
  const Shape shape = ops::result_shape(call.query());
  const Tensor& data = call.input(0);
  const Tensor indices = call.input(1).contiguous(DType::kI64);
  const int64_t batch = call.attributes().integer("batch_dims", 0);
  const int64_t depth = indices.shape().back();
  const Shape batches = data.shape().slice(0, batch);
  const int64_t per_batch = indices.shape().slice(batch, indices.rank() - 1).elements();
  call.outputs[0] = collect(data, batch + depth, shape, [&](int64_t i) {
    int64_t offset = offset_at(i / per_batch, batches, data.strides());
    const int64_t* index = indices.data<int64_t>() + (i * depth);
    for (int64_t axis = batch; axis < batch + depth; ++axis) {
      offset += resolve_index(*index++, data.shape()[axis]) * data.strides()[axis];
    }
    return offset;
  });
}

constexpr Entry kIndexingKernels[] = {
    {Op::Gather, gather},
    {Op::GatherElements, gather_elements},
    {Op::GatherND, gather_nd},
};

}  // namespace

std::span<const Entry> indexing_kernels() { return kIndexingKernels; }

}  // namespace narrowcast::reference
