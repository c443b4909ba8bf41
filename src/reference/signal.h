#pragma once

#include "runtime/kernel.h"
#include "tensor/fourier_transform.h"

namespace narrowcast::reference {

/// Fills `result`, which is row-major and not empty, from the rows of `x`.
using RowTransformer = FunctionRef<void(const FourierTransform&, const Tensor& x,
                                        const Tensor& result, ThreadPool& pool)>;

/// In FP64, for rows of that or of fp32.
void transform_rows(const FourierTransform& transform, const Tensor& x, const Tensor& result,
                    ThreadPool& pool);

/// Runs a DFT or an STFT.
void run_fourier_node(const runtime::Call& call, RowTransformer transformer);

}  // namespace narrowcast::reference
