#include "kernels/attention.h"

#include "base/poller.h"
#include "kernels/dots.h"
#include "kernels/packed_head.h"
#include "kernels/score_steps.h"

namespace narrowcast::kernels {
namespace {

// A head's part of each token is too short for the processor to see a stream in it, and a short
// sequence leaves too little arithmetic to hide the wait.
void prefetch_head(const Matrices& x, int64_t matrix, int64_t rows, int64_t columns) {
  constexpr int64_t kMostElements = 8192;
  constexpr int64_t kLine = 16;
  if (rows * columns > kMostElements) return;
  int64_t stride = x.row_stride();
  if (stride == 1) {
    stride = x.column_stride();
    std::swap(rows, columns);
  }
  for (const float* row = x.row(matrix, 0); rows > 0; --rows, row += stride) {
    for (int64_t i = 0; i < columns; i += kLine) __builtin_prefetch(row + i, 0, 2);
  }
}

}  // namespace

Shape scores_shape(Shape product, std::span<const ScoreStep> steps) {
  for (const ScoreStep& step : steps) {
    if (step.operand) product = broadcast_shapes(product, step.operand->shape());
  }
  return product;
}

Tensor attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                 std::span<const ScoreStep> steps, DType arithmetic, ThreadPool& pool) {
  const Shape scores =
      scores_shape(broadcast_shapes(batch_of(queries.shape()), batch_of(keys.shape())) +
                       Shape{rows_of(queries), keys.shape().back()},
                   steps);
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
  if (result.size() == 0) return result;
  const Matrices q(with_dense_rows(queries), batch, rows, depth);
  const bool rounds = arithmetic == DType::kI16 && rows > kMostUnpackedRows && depth * length > 0 &&
                      keys.shape().back() == length;
  const Dims swapped = axis_last(keys.rank(), keys.rank() - 2);
  const Matrices k(rounds ? permuted(with_dense_rows(permuted(keys, swapped)), swapped) : keys,
                   batch, depth, length);
  const Matrices v(rounds ? with_dense_rows(values) : values, batch, length, columns);
  const Matrices out(result, batch, rows, columns);
  const Weigher weigher(steps, batch, rows, length);

  if (rows <= kMostUnpackedRows && k.row_stride() == 1 && v.column_stride() == 1) {
    const Scratch scratch(4 * length, pool);
    const int64_t cost = length * (depth + columns + 16) / 16;
    pool.run(batch.elements() * rows, cost, [&](int64_t task, int thread) {
      const int64_t matrix = task / rows;
      const int64_t row = task % rows;
      auto* weights = reinterpret_cast<float*>(scratch.of(thread));
      dot_with_rows(q.row(matrix, row),
                    {.data = k.row(matrix, 0), .rows = length, .row_stride = k.column_stride()},
                    depth, weights);
      weigher.weigh({weights, static_cast<size_t>(length)}, matrix, row);
      add_weighted_rows(weights, v.rows(matrix, 0, length), columns, out.row(matrix, row));
    });
    return result;
  }

  // Short rows come more at a time, as each chunk has its products set up afresh.
  constexpr int64_t kCachedScores = 4096;
  const int64_t chunk_rows = 12 * std::clamp<int64_t>(kCachedScores / (12 * (length + 1)), 2, 8);
  // Query heads that share keys and values form one task, so that those are packed once.
  const int64_t heads = k.repeats() && v.repeats() ? batch.back() : 1;
  const int64_t groups = batch.elements() / heads;
  const int64_t head_chunks = divide_up(rows, chunk_rows);
  const int64_t group_chunks = heads * head_chunks;
  const int64_t parts = groups % pool.size() == 0 || groups > 4 * pool.size()
                            ? 1
                            : std::min<int64_t>(pool.size(), divide_up(heads * rows, chunk_rows));
  const PackedHead layout(k, v, rounds);
  const Scratch packed(layout.bytes(), pool);
  const Scratch chunks(chunk_rows * length * 4, pool);
  const int64_t cost = ((heads * rows / parts) + 16) * length * (depth + columns + 16) / 64;
  pool.run(groups * parts, cost, [&](int64_t task, int thread) {
    const int64_t first_head = task / parts * heads;
    const PackedHead head = layout.pack(first_head, packed.of(thread));
    // Masked keys can be skipped only if all is finite: zero times NaN or infinity is NaN.
    const bool skips = weigher.ends_early() && head.is_finite();
    auto* weights = reinterpret_cast<float*>(chunks.of(thread));
    Poller poller;
    const int64_t end = group_chunks * ((task % parts) + 1) / parts;
    for (int64_t chunk = group_chunks * (task % parts) / parts; chunk < end; ++chunk) {
      const int64_t matrix = first_head + (chunk / head_chunks);
      const int64_t first = chunk % head_chunks * chunk_rows;
      const int64_t count = std::min(chunk_rows, rows - first);
      Panels seen = head.keys();
      if (skips) {
        seen.columns =
            std::min(length, round_up(weigher.end_of(matrix, first, count), panel_size().width));
      }
      const bool looks_ahead = chunk + 1 == group_chunks && matrix + 1 < batch.elements();
      if (looks_ahead) prefetch_head(k, matrix + 1, depth, length);
      weigher.weigh(q.rows(matrix, first, count), seen, head.key_scales(), matrix, first, weights);
      if (looks_ahead) prefetch_head(v, matrix + 1, length, columns);
      head.sum_values({.data = weights, .rows = count, .row_stride = seen.columns},
                      out.row(matrix, first), out.row_stride());
      poller.advance(count * length);
    }
  });
  return result;
}

}  // namespace narrowcast::kernels
