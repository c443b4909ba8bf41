#pragma once

#include "kernels/patches.h"

// Products of one fp32 vector with a matrix that is read where it lies, since packing it would
// take longer than the product. The matrix has `length` elements in each of its rows.
namespace narrowcast::kernels {

/// One result for each row.
void dot_with_rows(const float* vector, const Patches& matrix, int64_t length, float* results);

/// The sum of the rows, each times its entry in `weights`.
void add_weighted_rows(const float* weights, const Patches& matrix, int64_t length, float* result);

}  // namespace narrowcast::kernels
