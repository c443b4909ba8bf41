#pragma once

#include "kernels/patches.h"

// Matrix-vector products in fp32 that read the matrix in place, since packing it would take longer
// than the product. Each of its rows has `length` elements.
namespace narrowcast::kernels {

/// One result for each row.
void dot_with_rows(const float* vector, const Patches& matrix, int64_t length, float* results);

/// The sum of the rows, each times its entry in `weights`.
void add_weighted_rows(const float* weights, const Patches& matrix, int64_t length, float* result);

}  // namespace narrowcast::kernels
