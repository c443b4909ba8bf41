// Packs weights that have a scale for each block.
#include <cmath>

#include "base/arithmetic.h"
#include "kernels/panels.h"
#include "tensor/arena.h"

namespace narrowcast::kernels {
namespace {

// The offset that makes the codes of `dtype` unsigned.
int offset_of(DType dtype) { return dtype == DType::kI4 ? 8 : dtype == DType::kI8 ? 128 : 0; }

// Longer blocks are packed as several.
int64_t packed_block(int64_t block) { return std::min(block, Panels::kLongestBlock); }

// One column's codes for a block, which are `stride` apart, into rows of `width` bytes.
void pack_codes(const uint8_t* codes, int64_t stride, const Panels& layout, uint8_t* to,
                int64_t width) {
  const int offset = offset_of(layout.dtype);
  const auto code = [&](int64_t step) { return codes[step * stride] + offset; };
  if (is_nibble(layout.dtype)) {
    for (int64_t step = 0; step < layout.block; step += 2, to += width) {
      *to = static_cast<uint8_t>((code(step) & 0xF) | (code(step + 1) << 4));
    }
  } else {
    for (int64_t step = 0; step < layout.block; ++step, to += width) {
      *to = static_cast<uint8_t>(code(step));
    }
  }
}

}  // namespace

bool BlockWeights::can_be_packed() const {
  const DType dtype = codes.dtype();
  const int64_t depth = codes.shape()[1];
  const int64_t steps = packed_block(block);
  if (!find_kernels(kFp32, per_block(dtype, stored_bits(dtype), 0)) || codes.size() == 0 ||
      steps < 16 || Panels::kLongestBlock % steps != 0 || block % steps != 0 ||
      depth % block != 0 || scales.shape() != Shape{codes.shape()[0], depth / block}) {
    return false;
  }
  return std::ranges::all_of(zero_points.to_vector<float>(), [&](float zero_point) {
    const float shifted = zero_point + static_cast<float>(offset_of(dtype));
    return shifted >= 0 && shifted <= 255 && zero_point == std::floor(zero_point);
  });
}

PackedWeights::PackedWeights(const BlockWeights& weights)
    : panels_{.dtype = weights.codes.dtype(),
              .columns = weights.codes.shape()[0],
              .segment_length = weights.codes.shape()[1],
              .block = packed_block(weights.block)},
      storage_(WeightSlabs::empty({panels_.group_bytes()})) {
  std::memset(storage_.mutable_data(), 0, storage_.bytes());
  panels_.data = storage_.data();
  const std::vector<float> scales = weights.scales.to_vector<float>();
  const std::vector<float> zero_points = weights.zero_points.to_vector<float>();
  const Dims& strides = weights.codes.strides();
  const int64_t lanes = panel_size().lanes;
  const int64_t full_width = panel_size().width;
  auto* to = storage_.mutable_data<uint8_t>();
  for (int64_t first = 0; first < panels_.columns; first += full_width) {
    const int64_t columns = std::min(full_width, panels_.columns - first);
    const int64_t width = round_up(columns, lanes);
    for (int64_t step = 0; step < panels_.steps(); step += panels_.block) {
      for (int64_t i = 0; i < columns; ++i) {
        const int64_t at = ((first + i) * weights.scales.shape()[1]) + (step / weights.block);
        std::memcpy(to + (4 * i), &scales[at], 4);
        to[(4 * width) + i] = static_cast<int>(zero_points[at]) + offset_of(panels_.dtype);
        pack_codes(weights.codes.data<uint8_t>() + ((first + i) * strides[0]) + (step * strides[1]),
                   strides[1], panels_, to + (Panels::kBlockHeaderBytes * width) + i, width);
      }
      to += width * panels_.column_bytes(panels_.block);
    }
  }
}

}  // namespace narrowcast::kernels
