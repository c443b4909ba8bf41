#include "kernels/batched.h"

#include "base/arithmetic.h"
#include "kernels/product.h"
#include "kernels/rows.h"
#include "tensor/views.h"

namespace narrowcast::kernels {
namespace {

Shape batch_of(const Shape& shape) { return shape.slice(0, shape.size() - 2); }
int64_t rows_of(const Tensor& x) { return x.shape()[x.rank() - 2]; }

// `x` with the elements of each row side by side.
Tensor with_dense_rows(const Tensor& x) {
  return x.rank() > 0 && x.strides().back() != 1 && x.shape().back() > 1 ? x.contiguous() : x;
}

// The matrices of a tensor that is broadcast to a batch.
class Matrices {
 public:
  Matrices(const Tensor& x, const Shape& batch, int64_t rows, int64_t columns)
      : all_(broadcast_to(x, batch + Shape{rows, columns})), batch_(batch) {}

  float* row(int64_t matrix, int64_t index) const {
    return all_.mutable_data<float>() + offset_at(matrix, batch_, all_.strides()) +
           (index * row_stride());
  }
  int64_t row_stride() const { return all_.strides()[batch_.size()]; }

  Patches rows(int64_t matrix, int64_t first, int64_t count) const {
    return {.data = row(matrix, first), .rows = count, .row_stride = row_stride()};
  }

  Panels layout() const {
    return {.columns = all_.shape().back(), .segment_length = rows_of(all_)};
  }

  Panels pack(int64_t matrix, std::byte* storage) const {
    Panels panels = layout();
    pack_group(panels, row(matrix, 0), all_.strides().from(batch_.size()), storage);
    panels.data = storage;
    return panels;
  }

 private:
  Tensor all_;
  Shape batch_;
};

// Cache-line aligned storage for each thread of a pool.
class Scratch {
 public:
  Scratch(int64_t bytes, const ThreadPool& pool)
      : storage_(Tensor::empty(DType::kU8, {pool.size(), round_up(bytes, 64)})) {}
  std::byte* of(int thread) const {
    return storage_.mutable_data() + (thread * storage_.strides()[0]);
  }

 private:
  Tensor storage_;
};

}  // namespace

Tensor batched_matmul(const Tensor& a, const Tensor& b, ThreadPool& pool) {
  const Shape batch = broadcast_shapes(batch_of(a.shape()), batch_of(b.shape()));
  const int64_t rows = rows_of(a);
  const int64_t depth = rows_of(b);
  const int64_t columns = b.shape().back();
  Tensor result = Tensor::empty(DType::kF32, batch + Shape{rows, columns});
  const Matrices left(with_dense_rows(a), batch, rows, depth);
  const Matrices right(b, batch, depth, columns);
  const Matrices out(result, batch, rows, columns);
  const Scratch scratch(right.layout().group_bytes(), pool);
  // With one matrix the pool is free for the product itself; with more it is busy, and is skipped.
  pool.run(batch.elements(), (rows + 16) * depth * columns / 64, [&](int64_t matrix, int thread) {
    multiply(left.rows(matrix, 0, rows), right.pack(matrix, scratch.of(thread)),
             {.result = out.row(matrix, 0), .result_stride = columns}, pool);
  });
  return result;
}

Tensor attention(const Tensor& queries, const Tensor& keys, const Tensor& values, float scale,
                 const Tensor* mask, ThreadPool& pool) {
  Shape scores = broadcast_shapes(batch_of(queries.shape()), batch_of(keys.shape())) +
                 Shape{rows_of(queries), keys.shape().back()};
  if (mask) scores = broadcast_shapes(scores, mask->shape());
  const Shape batch = broadcast_shapes(batch_of(scores), batch_of(values.shape()));
  const int64_t rows = scores[scores.size() - 2];
  const int64_t length = scores.back();
  const int64_t depth = rows_of(keys);
  const int64_t columns = values.shape().back();

  const Shape shape = batch + Shape{rows, columns};
  Dims order = Dims::range(0, shape.size());
  if (queries.rank() == shape.size() && memory_order(queries).back() == order.back()) {
    order = memory_order(queries);
  }
  Tensor result = empty_in_order(DType::kF32, shape, order);
  const Matrices q(with_dense_rows(queries), batch, rows, depth);
  const Matrices k(keys, batch, depth, length);
  const Matrices v(values, batch, length, columns);
  const Matrices out(result, batch, rows, columns);
  std::optional<Matrices> added;
  if (mask) {
    const Tensor whole_rows = broadcast_to(*mask, broadcast_shapes(mask->shape(), {length}));
    added.emplace(with_dense_rows(whole_rows), batch, rows, length);
  }

  constexpr int64_t kChunk = 24;
  const Scratch packed_keys(k.layout().group_bytes(), pool);
  const Scratch packed_values(v.layout().group_bytes(), pool);
  const Scratch chunks(kChunk * length * 4, pool);
  const int64_t parts = batch.elements() < pool.size() ? pool.size() : 1;
  const int64_t part_rows = round_up(divide_up(rows, parts), kChunk);
  const int64_t cost = ((rows / parts) + 16) * length * (depth + columns + 16) / 64;
  pool.run(batch.elements() * parts, cost, [&](int64_t task, int thread) {
    const int64_t matrix = task / parts;
    const int64_t begin = task % parts * part_rows;
    const int64_t end = std::min(rows, begin + part_rows);
    const Panels key_panels = k.pack(matrix, packed_keys.of(thread));
    const Panels value_panels = v.pack(matrix, packed_values.of(thread));
    auto* weights = reinterpret_cast<float*>(chunks.of(thread));
    for (int64_t first = begin; first < end; first += kChunk) {
      const int64_t count = std::min(kChunk, end - first);
      multiply(q.rows(matrix, first, count), key_panels,
               {.scale = scale,
                .residual = added ? added->row(matrix, first) : nullptr,
                .residual_stride = added ? added->row_stride() : 0,
                .result = weights,
                .result_stride = length});
      softmax_rows(weights, count, length);
      multiply({.data = weights, .rows = count, .row_stride = length}, value_panels,
               {.result = out.row(matrix, first), .result_stride = out.row_stride()});
    }
  });
  return result;
}

}  // namespace narrowcast::kernels
