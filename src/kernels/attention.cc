#include "kernels/attention.h"

#include <cmath>
#include <vector>

#include "kernels/matrices.h"
#include "kernels/product.h"
#include "kernels/rows.h"
#include "tensor/reader.h"

namespace narrowcast::kernels {
namespace {

using Kind = ScoreStep::Kind;

// Turns a few rows of queries into weights. The first steps ride on the product's epilogue.
class Weigher {
 public:
  Weigher(std::span<const ScoreStep> steps, const Shape& batch, int64_t rows, int64_t length)
      : length_(length) {
    size_t next = 0;
    for (; steps[next].kind == Kind::kScale; ++next) {
      epilogue_.scale *= scalar_of<float>(*steps[next].operand);
    }
    for (const ScoreStep& step : steps.subspan(next)) {
      Bound& bound = steps_.emplace_back(Bound{step.kind, step.filler});
      if (step.kind == Kind::kScale) bound.number = scalar_of<float>(*step.operand);
      if (step.kind == Kind::kScale || !step.operand) continue;
      const Tensor& operand = *step.operand;
      bound.whole_rows =
          step.kind != Kind::kAdd && (operand.rank() == 0 || operand.shape().back() == 1);
      const int64_t columns = bound.whole_rows ? 1 : length;
      const Tensor in_rows = broadcast_to(operand, broadcast_shapes(operand.shape(), {columns}));
      bound.operand = {with_dense_rows(in_rows), batch, rows, columns};
    }
    if (steps_[0].kind == Kind::kTanh) epilogue_.activation = Unary::kTanh;
    epilogue_.result_stride = length;
  }

  void weigh(const Patches& queries, const Panels& keys, int64_t matrix, int64_t first,
             float* weights) const {
    Epilogue epilogue = epilogue_;
    epilogue.result = weights;
    const bool adds = steps_[0].kind == Kind::kAdd;
    if (adds) {
      epilogue.residual = steps_[0].operand.row(matrix, first);
      epilogue.residual_stride = steps_[0].operand.row_stride();
    }
    multiply(queries, keys, epilogue);
    for (const Bound& step : std::span(steps_).subspan(adds ? 1 : 0)) {
      if (step.kind == Kind::kSoftmax) {
        softmax_rows(weights, queries.rows, length_);
        continue;
      }
      for (int64_t i = 0; i < queries.rows && length_ > 0; ++i) {
        apply(step, matrix, first + i, {weights + (i * length_), static_cast<size_t>(length_)});
      }
    }
  }

 private:
  struct Bound {
    Kind kind;
    /// The factor or the filler.
    float number;
    Matrices operand;
    /// The operand has one entry for each row.
    bool whole_rows = false;
  };

  static void apply(const Bound& step, int64_t matrix, int64_t index, std::span<float> row) {
    const float number = step.number;
    if (step.kind == Kind::kScale) {
      for (float& score : row) score *= number;
    } else if (step.kind == Kind::kAdd) {
      const float* addends = step.operand.row(matrix, index);
      for (float& score : row) score += *addends++;
    } else if (step.kind == Kind::kFillNaN) {
      // One NaN spoils a softmax's sum, and so its whole row.
      if (std::isnan(row[0])) std::ranges::fill(row, number);
    } else if (step.kind != Kind::kTanh) {
      const uint8_t* flags = step.operand.row<uint8_t>(matrix, index);
      const bool fills = step.kind == Kind::kFillIf;
      if (!step.whole_rows) {
        for (float& score : row) score = (*flags++ != 0) == fills ? number : score;
      } else if ((*flags != 0) == fills) {
        std::ranges::fill(row, number);
      }
    }
  }

  int64_t length_;
  Epilogue epilogue_;
  std::vector<Bound> steps_;
};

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

  // Heads that share their keys and values are one task, which packs those once.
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
    auto* weights = reinterpret_cast<float*>(chunks.of(thread));
    const int64_t end = group_chunks * ((task % parts) + 1) / parts;
    for (int64_t chunk = group_chunks * (task % parts) / parts; chunk < end; ++chunk) {
      const int64_t matrix = first_head + (chunk / head_chunks);
      const int64_t first = chunk % head_chunks * kChunk;
      const int64_t count = std::min(kChunk, rows - first);
      weigher.weigh(q.rows(matrix, first, count), key_panels, matrix, first, weights);
      multiply({.data = weights, .rows = count, .row_stride = length}, value_panels,
               {.result = out.row(matrix, first), .result_stride = out.row_stride()});
    }
  });
  return result;
}

}  // namespace narrowcast::kernels
