#include "analysis/gram.h"

#include "base/arithmetic.h"
#include "kernels/gemm_f64.h"
#include "tensor/copy.h"
#include "tensor/paging.h"
#include "tensor/views.h"

namespace narrowcast::analysis {

void Gram::add(const Tensor& rows, ThreadPool& pool) {
  constexpr int64_t kColumnsPerRowHeld = 16;
  constexpr int64_t kFewestPagedBytes = 128 << 10;
  if (rows.size() == 0) return;
  width_ = rows.shape().back();
  const Tensor dense = rows.contiguous(DType::kF32);
  last_rows_.insert(last_rows_.end(), dense.data<float>(), dense.data<float>() + dense.size());
  waiting_ += rows.size() / width_;
  if (waiting_ >= width_) {
    sum_up(pool);
  } else if (std::ssize(last_rows_) * kColumnsPerRowHeld >= width_ * width_) {
    const Shape shape{std::ssize(last_rows_) / width_, width_};
    paged_rows_.push_back(paged_out(Tensor::of(shape, last_rows_), kFewestPagedBytes));
    last_rows_ = std::vector<float>();
  }
}

// Each band is multiplied as far as the diagonal, and mirrored.
void Gram::sum_up(ThreadPool& pool) const {
  constexpr int64_t kBand = 192;
  if (waiting_ == 0) return;
  const Tensor rows = Tensor::empty(DType::kF32, {waiting_, width_});
  auto* next = rows.mutable_data<float>();
  for (const Tensor& paged : std::exchange(paged_rows_, {}))
    next = std::copy_n(paged.data<float>(), paged.size(), next);
  std::ranges::copy(std::exchange(last_rows_, std::vector<float>()), next);
  waiting_ = 0;

  const Tensor sum = Tensor::empty(DType::kF32, {width_, width_});
  const int64_t bands = divide_up(width_, kBand);
  pool.run(bands, rows.size() * kBand / 64, [&](int64_t task, int) {
    const int64_t first = (bands - 1 - task) * kBand;
    const int64_t count = std::min(kBand, width_ - first);
    const auto band_of = [&](const Tensor& matrix) {
      return sliced(sliced(matrix, 0, first, count), 1, 0, first + count);
    };
    const Tensor wide = sum_ ? band_of(sum_).contiguous(DType::kF64)
                             : Tensor::zeros(DType::kF64, {count, first + count});
    kernels::gemm_f64(permuted(sliced(rows, 1, first, count), {1, 0}),
                      sliced(rows, 1, 0, first + count), wide.mutable_data<double>(), pool,
                      kernels::Into::kAdd, kernels::Precision::kSingle);
    const Tensor band = wide.contiguous(DType::kF32);
    copy(band, band_of(sum));
    copy(permuted(sliced(band, 1, 0, first), {1, 0}),
         sliced(sliced(sum, 0, 0, first), 1, first, count));
  });
  sum_ = paged_out(sum);
}

Tensor Gram::matrix(ThreadPool& pool) const {
  if (width_ == 0) return {};
  sum_up(pool);
  Tensor wide = sum_.contiguous(DType::kF64);
  release_pages(sum_);
  return wide;
}

}  // namespace narrowcast::analysis
