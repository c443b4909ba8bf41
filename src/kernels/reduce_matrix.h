#pragma once

#include "kernels/reduce.h"

// The vector loops of a reduction.
namespace narrowcast::kernels {

/// The most results in a strip, which is processed together so that its partial totals stay in
/// cache.
inline constexpr int64_t kWidestStrip = 4096;

/// `length` elements to reduce for each of `results`. One of the strides is 1, unless there is only
/// one element.
struct Matrix {
  const std::byte* data;
  DType dtype;
  int64_t results;
  int64_t result_stride;
  int64_t length;
  int64_t element_stride;
};

/// The reduction's identity element.
double neutral_of(Reduction::Kind kind);

/// Combines each result's elements into its total. A mean's total is the sum.
void reduce_matrix(const Reduction& reduction, const Matrix& matrix, double* totals);

}  // namespace narrowcast::kernels
