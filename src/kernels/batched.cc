#include "kernels/batched.h"

#include "kernels/dots.h"
#include "kernels/matrices.h"
#include "kernels/product.h"
#include "tensor/copy.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/batched.cc"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {
namespace {

constexpr int kSmallRows = 4;
constexpr int kSmallVectors = 3;

// Rows and vectors that would pass the end are moved back, and so computed twice.
template <int Vectors, class Count = Whole>
void multiply_strip(const float* a, int64_t a_stride, const float* b, int64_t b_stride,
                    int64_t rows, int64_t depth, int64_t columns, int64_t first, float* to) {
  Count lanes{};
  if constexpr (!std::is_same_v<Count, Whole>) lanes = columns;
  int64_t starts[Vectors];
  for (int v = 0; v < Vectors; ++v) starts[v] = std::min(first + (v * kLanes), columns - lanes);
  for (int64_t top = 0; top < rows; top += kSmallRows) {
    const int64_t row = std::min(top, rows - kSmallRows);
    VF sums[kSmallRows][Vectors];
#pragma GCC unroll 12
    for (int i = 0; i < kSmallRows * Vectors; ++i) sums[i / Vectors][i % Vectors] = splat(0);
    const float* left = a + (row * a_stride);
    const float* right = b;
    for (int64_t k = 0; k < depth; ++k, right += b_stride) {
      VF line[Vectors];
#pragma GCC unroll 3
      for (int v = 0; v < Vectors; ++v) line[v] = load(right + starts[v], lanes);
#pragma GCC unroll 4
      for (int r = 0; r < kSmallRows; ++r) {
        const VF factor = splat(left[(r * a_stride) + k]);
#pragma GCC unroll 3
        for (int v = 0; v < Vectors; ++v) sums[r][v] = hn::MulAdd(factor, line[v], sums[r][v]);
      }
    }
#pragma GCC unroll 12
    for (int i = 0; i < kSmallRows * Vectors; ++i)
      store(sums[i / Vectors][i % Vectors],
            to + ((row + (i / Vectors)) * columns) + starts[i % Vectors], lanes);
  }
}

}  // namespace

// For matrices that stay in the first-level cache as they lie, with four rows at least.
void multiply_small(const float* a, int64_t a_stride, const float* b, int64_t b_stride,
                    int64_t rows, int64_t depth, int64_t columns, float* to) {
  for (int64_t first = 0; first < columns;) {
    const int64_t left = divide_up(columns - first, kLanes);
    const int64_t vectors = left == 4 ? 2 : std::min<int64_t>(left, kSmallVectors);
    const auto run = vectors == 3        ? multiply_strip<3>
                     : vectors == 2      ? multiply_strip<2>
                     : columns >= kLanes ? multiply_strip<1>
                                         : multiply_strip<1, int64_t>;
    run(a, a_stride, b, b_stride, rows, depth, columns, first, to);
    first += vectors * kLanes;
  }
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "kernels/dispatch.h"

namespace narrowcast::kernels {

HWY_EXPORT(multiply_small);

Tensor batched_matmul(const Tensor& a, const Tensor& b, ThreadPool& pool) {
  constexpr int64_t kLargestUnpacked = 4096;
  const Shape batch = broadcast_shapes(batch_of(a.shape()), batch_of(b.shape()));
  const int64_t rows = rows_of(a);
  const int64_t depth = rows_of(b);
  const int64_t columns = b.shape().back();
  Tensor result = Tensor::empty(DType::kF32, batch + Shape{rows, columns});
  const Matrices left(with_dense_rows(a), batch, rows, depth);
  const Matrices right(columns == 1 ? b.contiguous() : b, batch, depth, columns);
  const Matrices out(result, batch, rows, columns);
  const Scratch scratch(right.layout().group_bytes(), pool);
  const bool is_small = rows >= 4 && rows <= 64 && depth * columns <= kLargestUnpacked;
  // A single matrix is parallelised inside multiply(). With several, the pool is busy and each
  // product runs on one thread.
  pool.run(batch.elements(), (rows + 16) * depth * columns / 64, [&](int64_t matrix, int thread) {
    if (columns == 1 && rows * depth <= 16 * kLargestUnpacked && right.row_stride() == 1) {
      dot_with_rows(right.row(matrix, 0), left.rows(matrix, 0, rows), depth, out.row(matrix, 0));
      return;
    }
    if (!is_small) {
      multiply(left.rows(matrix, 0, rows), right.pack(matrix, scratch.of(thread)),
               {.result = out.row(matrix, 0), .result_stride = columns}, pool);
      return;
    }
    const bool in_place = right.column_stride() == 1;
    auto* dense = reinterpret_cast<float*>(scratch.of(thread));
    if (!in_place) {
      copy_strided({depth, columns}, sizeof(float), right.row(matrix, 0),
                   {right.row_stride(), right.column_stride()}, dense, {columns, 1});
    }
    NARROWCAST_DISPATCH(multiply_small)
    (left.row(matrix, 0), left.row_stride(), in_place ? right.row(matrix, 0) : dense,
     in_place ? right.row_stride() : columns, rows, depth, columns,
     result.mutable_data<float>() + (matrix * rows * columns));
  });
  return result;
}

}  // namespace narrowcast::kernels
#endif
