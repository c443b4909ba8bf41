#pragma once

#include "kernels/row_rounding.h"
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
  /// For uint8 rows, each column's sum, by which the rows' zero point is taken out.
  const int32_t* column_sums = nullptr;
  /// And the most that one column's weights of one sign add up to.
  int64_t heaviest_column = 0;
  /// Unless it is zero, the weights are codes, and each run of this many steps has its own header:
  /// a row of fp32 scales and a row of uint8 zero points. Two steps of 4-bit codes share a row.
  int64_t block = 0;
  /// Whether they keep to formats/short_sums.h.
  bool has_short_sums = false;
  /// For rows that the kernel rounds.
  RowTransform transform;
  /// Unless it is zero, a panel holds so many steps, and steps() are multiplied from `first_step`
  /// on.
  int64_t stored_steps = 0;
  int64_t first_step = 0;

  /// Whether codes are multiplied, and their products summed in int32.
  bool is_integer() const { return table_row->activations.is_quantized(); }
  /// Whether the rows come in fp32, and the kernel rounds them.
  bool rounds_rows() const { return table_row->activations.rounds_by_rows(); }
  bool reads_codes() const { return is_integer() && !rounds_rows(); }
  /// How many elements of a row a step covers.
  int64_t step_length() const { return 4 / size_of(table_row->activations.dtype); }
  int64_t segment_steps() const {
    return ((segment_length * size_of(table_row->activations.dtype)) + 3) / 4;
  }
  /// Elements past a segment's end that its last step reads.
  int64_t slack() const { return reads_codes() ? (4 * segment_steps()) - segment_length : 0; }
  int64_t steps() const { return segments * segment_steps(); }
  /// Bytes for one column in one step.
  int64_t cell_bytes() const { return table_row->activations.is_wide() ? size_of(dtype) : 4; }
  /// Bytes for one column in `count` steps, which are whole blocks.
  int64_t column_bytes(int64_t count) const {
    if (block == 0) return count * cell_bytes();
    return (count / block * kBlockHeaderBytes) + (is_nibble(dtype) ? count / 2 : count);
  }
  int64_t group_bytes() const;
  /// Where the panel that starts at `column` lies in its group, in bytes.
  int64_t offset_of(int64_t column) const {
    return column * column_bytes(stored_steps > 0 ? stored_steps : steps());
  }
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

/// The constants of a RowTransform. Each is absent, or holds an fp32 entry for each input.
struct RowConstants {
  Tensor offsets;
  Tensor factors;
  int64_t rotation = 1;
};

/// Weights packed once, when a model is loaded.
class PackedWeights {
 public:
  /// `weights` is [groups, columns, segments, segment length], and the kernel table must have a row
  /// for its type and `activations`. int16 weights whose sums could overflow are multiplied in
  /// fp32.
  explicit PackedWeights(const Tensor& weights, const Encoding& activations = kFp32,
                         RowConstants before_rounding = {});
  explicit PackedWeights(const BlockWeights& weights);

  const Panels& panels() const { return panels_; }
  /// For int16 weights of one group: the same codes, packed as fp32.
  PackedWeights as_floats() const;

 private:
  Tensor whole_cells(const Tensor& weights) const;
  void survey_bytes(const Tensor& cells);

  Panels panels_;
  Tensor storage_;
  Tensor column_sums_;
  RowConstants before_rounding_;
};

}  // namespace narrowcast::kernels
