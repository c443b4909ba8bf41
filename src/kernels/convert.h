#pragma once

#include "base/thread_pool.h"
#include "formats/quantization.h"
#include "kernels/extremes.h"
#include "narrowcast/tensor.h"

// Conversions between fp32 and the narrow formats. Each result is laid out like its operand.
namespace narrowcast::kernels {

/// From fp16, bf16, int16, int8, uint8 or bool to fp32.
Tensor widen(const Tensor& x, ThreadPool& pool);

/// From fp32 to fp16 or bf16.
Tensor narrow(const Tensor& x, DType to, ThreadPool& pool);

/// The least and the largest of some floats and zero.
std::pair<float, float> range_of(const float* from, int64_t count);
void quantize(Quantization map, const float* from, uint8_t* to, int64_t count);

/// The Quantizer for kDynamicUint8.
std::array<Tensor, 3> quantize_tensor(const Tensor& x, ThreadPool& pool);
/// The Quantizer for kUint8Rows. Each row's codes lie side by side.
std::array<Tensor, 3> quantize_rows(const Tensor& x, ThreadPool& pool);
/// The Quantizer for kUint8Images.
std::array<Tensor, 3> quantize_images(const Tensor& x, ThreadPool& pool);
/// The same in one pass, where each image's `extremes` are known.
std::array<Tensor, 3> quantize_images(const Tensor& x, const Tensor& extremes, ThreadPool& pool);

/// A tensor that holds the Extremes of each image.
Tensor find_extremes(const Tensor& x, ThreadPool& pool);
/// One that holds Extremes for so many images, which include only zero so far.
inline Tensor no_extremes(int64_t images) { return Tensor::zeros(DType::kI32, {images, 2}); }
inline Extremes* extremes_in(const Tensor& held) {
  return reinterpret_cast<Extremes*>(held.mutable_data());
}

}  // namespace narrowcast::kernels
