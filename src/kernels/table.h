#pragma once

#include "formats/encoding.h"
#include "kernels/tile.h"

namespace narrowcast {
class Tensor;
class ThreadPool;
}  // namespace narrowcast

// The kernel table: which encodings the product kernel multiplies, and how.
namespace narrowcast::kernels {

/// Quantises an fp32 tensor dynamically, into codes, scale and zero point.
using Quantizer = std::array<Tensor, 3> (*)(const Tensor& x, ThreadPool& pool);

/// A row of the table. How weights are packed follows from its two encodings: see Panels.
struct ProductKernels {
  /// In bf16, or with a scale for each row, the kernel takes fp32 rows and rounds them itself.
  Encoding activations;
  /// Weights of fewer bits, or in blocks of another size, match too.
  Encoding weights;
  const TileKernels& (*multiply)(int64_t width);
  /// For dynamic activations.
  Quantizer quantize = nullptr;
};

/// fp32 times fp32.
extern const ProductKernels kFloatKernels;

/// Null if no kernel multiplies the two as they are.
const ProductKernels* find_kernels(const Encoding& activations, const Encoding& weights);
/// Null if there is none.
Quantizer find_quantizer(const Encoding& activations);

}  // namespace narrowcast::kernels
