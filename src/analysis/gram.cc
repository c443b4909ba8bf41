#include "analysis/gram.h"

#include "kernels/gemm_f64.h"
#include "tensor/paging.h"
#include "tensor/views.h"

namespace narrowcast::analysis {

void Gram::add(const Tensor& rows, ThreadPool& pool) {
  constexpr int64_t kColumnsPerRowHeld = 16;
  if (rows.size() == 0) return;
  width_ = rows.shape().back();
  const Tensor dense = rows.contiguous(DType::kF32);
  last_rows_.insert(last_rows_.end(), dense.data<float>(), dense.data<float>() + dense.size());
  if (std::ssize(last_rows_) * kColumnsPerRowHeld < width_ * width_) return;
  earlier_ = paged_out(matrix(pool).contiguous(DType::kF32));
  last_rows_ = std::vector<float>();
}

Tensor Gram::matrix(ThreadPool& pool) const {
  if (width_ == 0) return {};
  Tensor sum =
      earlier_ ? earlier_.contiguous(DType::kF64) : Tensor::zeros(DType::kF64, {width_, width_});
  release_pages(earlier_);
  const Tensor rows =
      Tensor::borrow(DType::kF32, {std::ssize(last_rows_) / width_, width_}, last_rows_.data());
  kernels::gemm_f64(permuted(rows, {1, 0}).contiguous(DType::kF64).data<double>(), rows,
                    sum.mutable_data<double>(), width_, pool, kernels::Into::kAdd);
  return sum;
}

}  // namespace narrowcast::analysis
