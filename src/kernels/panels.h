#pragma once

#include "kernels/table.h"
#include "narrowcast/tensor.h"

namespace narrowcast::kernels {

/// Packed weights: panels of a few vectors' width, each of which the kernel reads from start to
/// end. A step is one row of a panel, and covers one float or four bytes of the left operand.
struct Panels {
  static constexpr int64_t kLongestBlock = 128;
  static constexpr int64_t kBlockHeaderBytes = 5;

  const std::byte* data = nullptr;
  DType dtype = DType::kF32;
  const ProductKernels* table_row = &kFloatKernels;
  int64_t groups = 1;
  /// In each group.
  int64_t columns = 0;
  int64_t segments = 1;
  int64_t segment_length = 0;
  /// For integer rows, each column's sum, by which the rows' zero point is taken out.
  const int32_t* column_sums = nullptr;
  /// And the most that one column's weights of one sign add up to.
  int64_t heaviest_column = 0;
  /// Unless it is zero, the weights are codes, and each run of this many steps has its own header:
  /// a row of fp32 scales and a row of uint8 zero points. Two steps of 4-bit codes share a row.
  int64_t block = 0;

  /// Whether the rows are codes, whose products are summed in int32.
  bool is_integer() const { return table_row->activations.is_quantized(); }
  int64_t segment_steps() const { return is_integer() ? (segment_length + 3) / 4 : segment_length; }
  /// Elements past a segment's end that its last step reads.
  int64_t slack() const { return is_integer() ? (4 * segment_steps()) - segment_length : 0; }
  int64_t steps() const { return segments * segment_steps(); }
  /// Bytes for one column in one step.
  int64_t cell_bytes() const { return is_integer() ? 4 : size_of(dtype); }
  /// Bytes for one column in `count` steps, which are whole blocks.
  int64_t column_bytes(int64_t count) const {
    if (block == 0) return count * cell_bytes();
    return (count / block * kBlockHeaderBytes) + (is_nibble(dtype) ? count / 2 : count);
  }
  int64_t group_bytes() const;
};

/// A matrix of (code - zero point) * scale, the last two of which hold for a block of a column.
struct BlockWeights {
  /// [columns, depth].
  Tensor codes;
  /// Both [columns, blocks].
  Tensor scales;
  Tensor zero_points;
  int64_t block = 0;

  bool can_be_packed() const;
};

/// For the instruction set in use: floats in a vector, and columns in a whole panel.
struct PanelSize {
  int64_t lanes;
  int64_t width;
  /// The time of a multiply-add of 16-bit integers, over that of 8-bit ones.
  double cost_of_16_bits;
};
PanelSize panel_size();

/// Packs one group, whose cell for a step and a column is `strides` cells into `cells`, into
/// `target`, which has room for layout.group_bytes().
void pack_group(const Panels& layout, const void* cells, const Dims& strides, std::byte* target);

/// Weights packed once, when a model is loaded.
class PackedWeights {
 public:
  /// `weights` is [groups, columns, segments, segment length], and the kernel table must have a row
  /// for its type and `activations`.
  explicit PackedWeights(const Tensor& weights, const Encoding& activations = kFp32);
  explicit PackedWeights(const BlockWeights& weights);

  const Panels& panels() const { return panels_; }

 private:
  Tensor integer_cells(const Tensor& weights);

  Panels panels_;
  Tensor storage_;
  Tensor column_sums_;
};

}  // namespace narrowcast::kernels
