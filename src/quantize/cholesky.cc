#include "quantize/cholesky.h"

#include <cmath>
#include <numeric>

#include "tensor/views.h"

namespace narrowcast::quantize {

Tensor product(const Tensor& a, const Tensor& b, ThreadPool& pool, kernels::Precision precision) {
  Tensor result = Tensor::empty(DType::kF64, {a.shape()[0], b.shape()[1]});
  kernels::gemm_f64(a, b, result.mutable_data<double>(), pool, kernels::Into::kReplace, precision);
  return result;
}

Tensor cholesky(Tensor matrix, ThreadPool& pool) {
  constexpr int64_t kBatch = 48;
  const int64_t size = matrix.shape()[0];
  auto* entries = matrix.mutable_data<double>();
  for (int64_t first = 0; first < size; first += kBatch) {
    const int64_t width = std::min(kBatch, size - first);
    const Tensor done = sliced(sliced(matrix, 0, first, size - first), 1, 0, first);
    const Tensor known = product(done, permuted(sliced(done, 0, 0, width), {1, 0}), pool);
    const auto solve_row = [&](int64_t i) {
      double* row = entries + ((first + i) * size) + first;
      for (int64_t j = 0; j <= std::min(i, width - 1); ++j) {
        const double* pivot_row = entries + ((first + j) * size) + first;
        const double rest = row[j] - known.data<double>()[(i * width) + j] -
                            std::transform_reduce(row, row + j, pivot_row, 0.0);
        row[j] = i == j ? std::sqrt(std::max(rest, 1e-300)) : rest / pivot_row[j];
      }
    };
    for (int64_t i = 0; i < width; ++i) solve_row(i);
    pool.run(size - first - width, width * width / 4,
             [&](int64_t i, int) { solve_row(width + i); });
  }
  return matrix;
}

}  // namespace narrowcast::quantize
