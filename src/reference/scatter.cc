#include "base/arithmetic.h"
#include "base/poller.h"
#include "ops/registry.h"
#include "reference/families.h"
#include "reference/scalar.h"
#include "tensor/copy.h"
#include "tensor/index.h"
#include "tensor/views.h"

namespace narrowcast::reference {
namespace {

// Where a scatter writes in its row-major result. The updates come in runs of `run` elements, and
// the runs in `groups` equal groups that cannot write to the same place.
struct Places {
  Tensor starts;
  int64_t run;
  int64_t groups;
};

Places places_of_elements(const Call& call) {
  const Shape& shape = call.input(0).shape();
  Tensor indices = call.input(1);
  const int64_t axis = resolve_axis(call.attributes().integer("axis", 0), shape.size());
  // Indices that are broadcast over the last axes move whole rows.
  int64_t rank = shape.size();
  while (rank > axis + 1 && indices.strides()[rank - 1] == 0 &&
         indices.shape()[rank - 1] == shape[rank - 1]) {
    indices = selected(indices, --rank, 0);
  }
  const Tensor starts = indices.contiguous(DType::kI64).clone();
  Dims others = row_major_strides(shape).slice(0, rank);
  const int64_t stride = std::exchange(others[axis], 0);
  const int64_t row = starts.shape().back();
  call.pool.run(starts.size() / row, 2 * row, [&](int64_t task, int) {
    const int64_t first = offset_at(task * row, starts.shape(), others);
    int64_t* start = starts.mutable_data<int64_t>() + (task * row);
    for (int64_t i = 0; i < row; ++i) {
      start[i] = first + (i * others.back()) + (resolve_index(start[i], shape[axis]) * stride);
    }
  });
  return {starts, shape.from(rank).elements(), starts.shape().slice(0, axis).elements()};
}

Places places_of_slices(const Call& call) {
  const Shape& shape = call.input(0).shape();
  const Dims strides = row_major_strides(shape);
  const Tensor indices = call.input(1).contiguous(DType::kI64);
  const int64_t depth = indices.shape().back();
  const Tensor starts = Tensor::zeros(DType::kI64, indices.shape().without(indices.rank() - 1));
  const auto* index = indices.data<int64_t>();
  for (int64_t& start : std::span(starts.mutable_data<int64_t>(), starts.size())) {
    for (int64_t axis = 0; axis < depth; ++axis) {
      start += resolve_index(*index++, shape[axis]) * strides[axis];
    }
  }
  return {starts, shape.from(depth).elements(), 1};
}

Places places_of(const Call& call) {
  return call.node.op == Op::ScatterND ? places_of_slices(call) : places_of_elements(call);
}

// Threads split groups and columns, so each element takes its updates in their order.
template <class T, class Combine>
void apply(const Places& places, const Tensor& updates, const Tensor& result, ThreadPool& pool,
           const Combine& combine) {
  constexpr int64_t kColumns = 256;
  const int64_t runs = places.starts.size() / places.groups;
  const int64_t blocks = divide_up(places.run, kColumns);
  const int64_t cost = runs * std::min(places.run, kColumns);
  pool.run(places.groups * blocks, cost, [&](int64_t task, int) {
    const int64_t column = task % blocks * kColumns;
    const int64_t count = std::min(kColumns, places.run - column);
    const int64_t first = task / blocks * runs;
    Poller poller;
    for (int64_t i = first; i < first + runs; ++i) {
      poller.advance(count);
      const T* from = updates.data<T>() + (i * places.run) + column;
      T* to = result.mutable_data<T>() + places.starts.data<int64_t>()[i] + column;
      std::transform(to, to + count, from, to, combine);
    }
  });
}

// The data itself if nothing else sees it, so that a loop fills a tensor in linear time.
Tensor writable_data(const Call& call, DType dtype) {
  const Tensor& x = call.input(0);
  if (dtype != x.dtype()) return x.contiguous(dtype);
  if (x.is_contiguous() && call.may_overwrite(0)) return x;
  const Tensor result = Tensor::empty(dtype, x.shape());
  copy(x, result, call.pool);
  return result;
}

// How many values meet in each element of the result, its own among them.
Tensor count_values(const Places& places, const Shape& shape) {
  const Tensor counts = Tensor::empty(DType::kI64, shape);
  std::fill_n(counts.mutable_data<int64_t>(), counts.size(), 1);
  for (const int64_t start : std::span(places.starts.data<int64_t>(), places.starts.size())) {
    for (int64_t& count : std::span(counts.mutable_data<int64_t>() + start, places.run)) ++count;
  }
  return counts;
}

// Integers are rounded down.
template <class T>
void divide_by_counts(const Places& places, const Tensor& sums) {
  const Tensor counts = count_values(places, sums.shape());
  T* first = sums.mutable_data<T>();
  std::transform(first, first + sums.size(), counts.data<int64_t>(), first, [](T sum, int64_t n) {
    const auto count = static_cast<T>(n);
    if constexpr (std::is_same_v<T, int64_t>) return (sum / count) - (sum % count < 0 ? 1 : 0);
    return sum / count;
  });
}

void scatter(const Call& call) {
  ops::result_shape(call.query());
  const Tensor& data = call.input(0);
  if (call.input(2).size() == 0) {
    call.outputs[0] = data;
    return;
  }
  const Places places = places_of(call);
  const std::string_view reduction = call.attributes().text("reduction", "none");
  if (reduction == "none") {
    call.outputs[0] = writable_data(call, data.dtype());
    visit_bits(data.dtype(), [&]<class T>() {
      apply<T>(places, call.input(2).contiguous(), call.outputs[0], call.pool,
               [](T, T update) { return update; });
    });
    return;
  }
  const auto reduce = [&]<class T>() {
    const Tensor result = writable_data(call, kDTypeOf<T>);
    const auto with = [&](const auto& combine) {
      apply<T>(places, call.input(2).contiguous(kDTypeOf<T>), result, call.pool, combine);
    };
    if (reduction == "add" || reduction == "mean") with(kAdd);
    if (reduction == "mean") divide_by_counts<T>(places, result);
    if (reduction == "mul") with(kMultiply);
    if (reduction == "max") with(kMaximum);
    if (reduction == "min") with(kMinimum);
    call.outputs[0] = result.contiguous(data.dtype());
  };
  is_float(data.dtype()) ? visit_real(data.dtype(), reduce) : visit_wide(data.dtype(), reduce);
}

// Undoes the updates from the last to the first.
Tensor scatter_adjoint(const Call& call, size_t index, const Tensor& adjoint) {
  const Places places = places_of(call);
  const std::string_view reduction = call.attributes().text("reduction", "none");
  const Tensor updates = call.input(2).contiguous(DType::kF64);
  const Tensor result = call.outputs[0].contiguous(DType::kF64);
  const Tensor given = adjoint.contiguous();
  const Tensor of_data = adjoint.clone();
  if (reduction == "mean") divide_by_counts<double>(places, of_data);
  const Tensor of_updates = Tensor::zeros(DType::kF64, updates.shape());
  for (int64_t i = updates.size() - 1; i >= 0; --i) {
    const int64_t place = places.starts.data<int64_t>()[i / places.run] + (i % places.run);
    const double update = updates.data<double>()[i];
    const double y = result.data<double>()[place];
    double& rest = of_data.mutable_data<double>()[place];
    double& own = of_updates.mutable_data<double>()[i];
    if (reduction == "add" || reduction == "mean") {
      own = rest;
    } else if (reduction == "mul") {
      own = update == 0 ? 0 : given.data<double>()[place] * y / update;
      rest *= update;
    } else if (reduction == "none" || update == y) {
      own = std::exchange(rest, 0);
    }
  }
  return index == 0 ? of_data : of_updates;
}

constexpr Entry kScatterKernels[] = {
    {Op::ScatterElements, scatter, scatter_adjoint},
    {Op::ScatterND, scatter, scatter_adjoint},
};

}  // namespace

std::span<const Entry> scatter_kernels() { return kScatterKernels; }

}  // namespace narrowcast::reference
