#pragma once

#include "kernels/gemm_f64.h"

// Dense FP64 linear algebra.
namespace narrowcast::quantize {

/// a * b, for matrices of any strides.
Tensor product(const Tensor& a, const Tensor& b, ThreadPool& pool,
               kernels::Precision precision = kernels::Precision::kDouble);

/// The lower triangular L with L * L' = `matrix`, which is positive definite and row-major.
/// It is made in place, and what lies above its diagonal is meaningless.
Tensor cholesky(Tensor matrix, ThreadPool& pool);

}  // namespace narrowcast::quantize
