#include "backends/cpu/indexing_kernels.h"

#include "base/errors.h"
#include "kernels/indexing.h"
#include "kernels/matrices.h"
#include "ops/registry.h"
#include "tensor/copy.h"
#include "tensor/index.h"
#include "tensor/reader.h"
#include "tensor/views.h"

namespace narrowcast::cpu {
namespace {

using ir::Op;
using kernels::Indexing;
using runtime::Call;

// It stays a view, broadcast or not, if it has the right type.
Tensor indices_of(const Call& call) {
  const Tensor& given = call.input(1);
  return given.dtype() == DType::kI64 ? given : given.contiguous(DType::kI64);
}

Dims zeros(int64_t count) { return Dims::filled(count, 0); }

int64_t axis_of(const Call& call) {
  return resolve_axis(call.attributes().integer("axis", 0), call.input(0).rank());
}

// Gather: the indices' axes take the place of one of the data's.
Indexing by_slices_along_an_axis(const Call& call, const Tensor& data) {
  const int64_t axis = axis_of(call);
  const Tensor indices = indices_of(call);
  return {data.shape().slice(0, axis) + indices.shape() + data.shape().from(axis + 1),
          data.strides().slice(0, axis) + zeros(indices.rank()) + data.strides().from(axis + 1),
          indices,
          zeros(axis) + indices.strides() + zeros(data.rank() - axis - 1),
          0,
          {data.shape()[axis]},
          {data.strides()[axis]}};
}

// GatherElements and ScatterElements: each place has its own index along one axis.
Indexing by_elements(const Call& call, const Tensor& data) {
  const int64_t axis = axis_of(call);
  const Tensor indices = indices_of(call);
  Dims strides = data.strides();
  const int64_t step = std::exchange(strides[axis], 0);
  return {indices.shape(), strides, indices, indices.strides(), 0, {data.shape()[axis]}, {step}};
}

// GatherND and ScatterND: the indices' last axis holds one for each of several of the data's.
Indexing by_tuples(const Call& call, const Tensor& data) {
  const Tensor indices = indices_of(call);
  const int64_t batch = call.attributes().integer("batch_dims", 0);
  const int64_t last = indices.rank() - 1;
  const int64_t whole = batch + indices.shape()[last];
  return {indices.shape().slice(0, last) + data.shape().from(whole),
          data.strides().slice(0, batch) + zeros(last - batch) + data.strides().from(whole),
          indices,
          indices.strides().slice(0, last) + zeros(data.rank() - whole),
          indices.strides()[last],
          data.shape().slice(batch, whole),
          data.strides().slice(batch, whole)};
}

Indexing indexing_of(const Call& call, const Tensor& data) {
  ops::result_shape(call.query());  // It fails if the operands do not fit.
  if (call.node.op == Op::Gather) return by_slices_along_an_axis(call, data);
  const bool has_tuples = call.node.op == Op::GatherND || call.node.op == Op::ScatterND;
  return has_tuples ? by_tuples(call, data) : by_elements(call, data);
}

void gather_kernel(const Call& call) {
  const Tensor& data = call.input(0);
  if (call.node.op == Op::Gather && call.input(1).rank() == 0) {
    const int64_t axis = axis_of(call);
    const int64_t index = resolve_index(scalar_of<int64_t>(call.input(1)), data.shape()[axis]);
    call.outputs[0] = selected(data, axis, index);
  } else {
    call.outputs[0] = kernels::gather(data, indexing_of(call, data), call.pool);
  }
}

// In place if nothing else sees the data, so that a loop fills a tensor in linear time.
void scatter_kernel(const Call& call, std::optional<kernels::Binary> combine) {
  Tensor data = call.input(0).is_contiguous() && call.may_overwrite(0) ? call.input(0) : Tensor{};
  if (!data) {
    data = Tensor::empty(call.input(0).dtype(), call.input(0).shape());
    copy(call.input(0), data, call.pool);
  }
  kernels::scatter(data, indexing_of(call, data), call.input(2), combine, call.pool);
  call.outputs[0] = std::move(data);
}

}  // namespace

runtime::Kernel indexing_kernel(const ir::Module& module, const ir::Node& node) {
  using enum kernels::Binary;
  if (node.op != Op::ScatterElements && node.op != Op::ScatterND) return gather_kernel;
  const std::string_view reduction = node.attributes.text("reduction", "none");
  std::optional<kernels::Binary> combine;
  for (const auto& [name, function] :
       {std::pair("add", kAdd), {"mul", kMultiply}, {"max", kMaximum}, {"min", kMinimum}}) {
    if (reduction == name && module.dtype(node.output()) == DType::kF32) combine = function;
  }
  if (!combine && reduction != "none") return nullptr;
  return [combine](const Call& call) { scatter_kernel(call, combine); };
}

void trilu_kernel(const Call& call) {
  const Tensor x = call.input(0).contiguous();
  if (x.rank() < 2) fail("expected matrices, but got shape {}", to_string(x.shape()));
  const Tensor result = call.outputs[0] = Tensor::empty(x.dtype(), x.shape());
  if (x.size() == 0) return;
  const int64_t rows = kernels::rows_of(x);
  const int64_t length = x.shape().back();
  const int64_t diagonal =
      std::clamp(call.optional(1) ? scalar_of<int64_t>(call.input(1)) : 0, -rows, length);
  const bool upper = call.attributes().flag("upper", true);
  const int64_t size = size_of(x.dtype());
  call.pool.run_ranges(
      x.size() / length, 16384 / length, 0.1 * static_cast<double>(length),
      [&](int64_t begin, int64_t end) {
        for (int64_t row = begin; row < end; ++row) {
          const int64_t start = row * length * size;
          const int64_t cut =
              size * std::clamp<int64_t>((row % rows) + diagonal + (upper ? 0 : 1), 0, length);
          const std::pair before(start, cut);
          const std::pair after(start + cut, (length * size) - cut);
          const auto [kept, cleared] = upper ? std::pair(after, before) : std::pair(before, after);
          std::memcpy(result.mutable_data() + kept.first, x.data() + kept.first, kept.second);
          std::memset(result.mutable_data() + cleared.first, 0, cleared.second);
        }
      });
}

}  // namespace narrowcast::cpu
