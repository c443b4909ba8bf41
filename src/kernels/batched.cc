#include "kernels/batched.h"

#include "kernels/matrices.h"
#include "kernels/product.h"

namespace narrowcast::kernels {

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
  // A single matrix is parallelised inside multiply(). With several, the pool is busy and each
  // product runs on one thread.
  pool.run(batch.elements(), (rows + 16) * depth * columns / 64, [&](int64_t matrix, int thread) {
    multiply(left.rows(matrix, 0, rows), right.pack(matrix, scratch.of(thread)),
             {.result = out.row(matrix, 0), .result_stride = columns}, pool);
  });
  return result;
}

}  // namespace narrowcast::kernels
