#include "kernels/attention.h"

#include <cfloat>
#include <cmath>

#include "base/poller.h"
#include "kernels/dots.h"
#include "kernels/product.h"
#include "kernels/score_steps.h"

namespace narrowcast::kernels {
namespace {

bool is_finite(const Panels& panels) {
  int others = 0;
  for (const float x :
       std::span(reinterpret_cast<const float*>(panels.data), panels.group_bytes() / 4)) {
    others |= std::abs(x) <= FLT_MAX ? 0 : 1;
  }
  return others == 0;
}

// Multiplies `weights` by `values`. If the rows of `weights` are short, only the first rows of
// `values` are used.
void sum_values(const Patches& weights, const Panels& values, float* result, int64_t stride) {
  const int64_t width = weights.row_stride == values.steps() ? values.columns : panel_size().width;
  for (int64_t column = 0; column < values.columns; column += width) {
    const Panels part{.data = values.data + (column * values.column_bytes(values.steps())),
                      .columns = std::min(width, values.columns - column),
                      .segment_length = weights.row_stride};
    multiply(weights, part, {.result = result + column, .result_stride = stride});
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
                 std::span<const ScoreStep> steps, ThreadPool& pool) {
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
  const Matrices k(keys, batch, depth, length);
  const Matrices v(values, batch, length, columns);
  const Matrices out(result, batch, rows, columns);
  const Weigher weigher(steps, batch, rows, length);

  // For a token or two, as in decoding, packing the keys and values would cost more than it saves.
  constexpr int64_t kMostUnpackedRows = 3;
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

  // Query heads that share keys and values form one task, so that those are packed once.
  constexpr int64_t kChunk = 24;
  const int64_t heads = k.repeats() && v.repeats() ? batch.back() : 1;
  const int64_t groups = batch.elements() / heads;
  const int64_t head_chunks = divide_up(rows, kChunk);
  const int64_t group_chunks = heads * head_chunks;
  const int64_t parts = groups % pool.size() == 0 || groups > 4 * pool.size()
                            ? 1
                            : std::min<int64_t>(pool.size(), divide_up(heads * rows, kChunk));
  const Scratch packed_keys(k.layout().group_bytes(), pool);
  const Scratch packed_values(v.layout().group_bytes(), pool);
  const Scratch chunks(kChunk * length * 4, pool);
  const int64_t cost = ((heads * rows / parts) + 16) * length * (depth + columns + 16) / 64;
  pool.run(groups * parts, cost, [&](int64_t task, int thread) {
    const int64_t first_head = task / parts * heads;
    const Panels key_panels = k.pack(first_head, packed_keys.of(thread));
    const Panels value_panels = v.pack(first_head, packed_values.of(thread));
    // Masked keys can be skipped only if all is finite: zero times NaN or infinity is NaN.
    const bool skips = weigher.ends_early() && is_finite(key_panels) && is_finite(value_panels);
    auto* weights = reinterpret_cast<float*>(chunks.of(thread));
    Poller poller;
    const int64_t end = group_chunks * ((task % parts) + 1) / parts;
    for (int64_t chunk = group_chunks * (task % parts) / parts; chunk < end; ++chunk) {
      const int64_t matrix = first_head + (chunk / head_chunks);
      const int64_t first = chunk % head_chunks * kChunk;
      const int64_t count = std::min(kChunk, rows - first);
      Panels seen = key_panels;
      if (skips) {
        seen.columns =
            std::min(length, round_up(weigher.end_of(matrix, first, count), panel_size().width));
      }
      weigher.weigh(q.rows(matrix, first, count), seen, matrix, first, weights);
      sum_values({.data = weights, .rows = count, .row_stride = seen.columns}, value_panels,
                 out.row(matrix, first), out.row_stride());
      poller.advance(count * length);
    }
  });
  return result;
}

}  // namespace narrowcast::kernels
