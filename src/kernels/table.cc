#include "kernels/table.h"

#include "kernels/convert.h"

namespace narrowcast::kernels {

constexpr ProductKernels kFloatKernels{kFp32, kFp32, float_tiles};

namespace {

constexpr Encoding kInt7 = per_channel(DType::kI8, 7);
constexpr Encoding kInt8 = per_channel(DType::kI8, 8);

// The first row that matches is taken.
constexpr ProductKernels kTable[] = {
    kFloatKernels,
    // Narrow weights stay narrow in memory, and are widened as they are read.
    {kFp32, half_floats(DType::kF16), float_tiles},
    {kFp32, half_floats(DType::kBF16), float_tiles},
    {kFp32, kInt8, float_tiles},
    {kFp32, per_block(DType::kI8, 8, 0), float_tiles},
    {kFp32, per_block(DType::kU8, 8, 0), float_tiles},
    {kFp32, per_block(DType::kI4, 4, 0), float_tiles},
    {kFp32, per_block(DType::kU4, 4, 0), float_tiles},
    {kStaticUint8, kInt7, seven_bit_tiles},
    {kStaticUint8, kInt8, byte_tiles},
    {kDynamicUint8, kInt7, seven_bit_tiles, quantize_tensor},
    {kDynamicUint8, kInt8, byte_tiles, quantize_tensor},
    {kUint8Images, kInt7, seven_bit_tiles, quantize_images},
    {kUint8Images, kInt8, byte_tiles, quantize_images},
    {kUint8Rows, kInt7, seven_bit_tiles, quantize_rows},
    {kUint8Rows, kInt8, byte_tiles, quantize_rows},
    {kInt16Rows, kInt16Weights, pair_tiles},
    {half_floats(DType::kBF16), half_floats(DType::kBF16), bf16_tiles},
};

}  // namespace

const ProductKernels* find_kernels(const Encoding& activations, const Encoding& weights) {
  const auto has_blocks = [](const Encoding& e) { return e.per == Granularity::kBlock; };
  const auto* found = std::ranges::find_if(kTable, [&](const ProductKernels& row) {
    return row.activations == activations && row.weights.dtype == weights.dtype &&
           row.weights.bits >= weights.bits && has_blocks(row.weights) == has_blocks(weights);
  });
  return found == std::end(kTable) ? nullptr : found;
}

Quantizer find_quantizer(const Encoding& activations) {
  const auto* found = std::ranges::find(kTable, activations, &ProductKernels::activations);
  return found == std::end(kTable) ? nullptr : found->quantize;
}

}  // namespace narrowcast::kernels
