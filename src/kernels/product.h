#pragma once

#include "base/thread_pool.h"
#include "kernels/epilogue.h"
#include "kernels/panels.h"
#include "kernels/patches.h"

namespace narrowcast::kernels {

/// GEMM, GEMV, and dense and grouped convolution. Group g reads each segment from
/// g * segment_length on. A segment of codes is read in whole steps, so up to three bytes past
/// its end must be readable. The bits of the result do not depend on the number of threads.
void multiply(const Patches& rows, const Panels& weights, const Epilogue& epilogue,
              ThreadPool& pool);

/// The same, on the calling thread.
void multiply(const Patches& rows, const Panels& weights, const Epilogue& epilogue);

/// Applies `epilogue` to a row-major matrix of fp32 sums.
void finish_matrix(const float* sums, int64_t rows, int64_t columns, const Epilogue& epilogue);

}  // namespace narrowcast::kernels
