#pragma once

#include "tosa/bounds.h"

// TOSA's bounds for the operators that sum products.
namespace narrowcast::tosa {

bool is_dot_product(ir::Op op);

/// NaNs are passed over.
double largest_magnitude(const Tensor& tensor);

/// The step's result on the magnitudes of its operands, none less than the smallest normal value.
/// Unless the node asks for a local bound, each input of a convolution or an FFT counts as the
/// largest, which leaves room for fast algorithms.
Tensor sum_of_magnitudes(const Step& step, ThreadPool& pool);

Tolerance dot_product_tolerance(const Step& step, std::vector<double> magnitudes);

}  // namespace narrowcast::tosa
