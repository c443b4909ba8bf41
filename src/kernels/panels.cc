#include "kernels/panels.h"

#include "base/arithmetic.h"
#include "base/errors.h"
#include "formats/codec.h"
#include "tensor/arena.h"
#include "tensor/copy.h"
#include "tensor/views.h"

namespace narrowcast::kernels {

int64_t Panels::group_bytes() const {
  return round_up(columns, panel_size().lanes) * column_bytes(steps());
}

void pack_group(const Panels& layout, const void* cells, const Dims& strides, std::byte* target) {
  const int64_t lanes = panel_size().lanes;
  const int64_t full_width = panel_size().width;
  const int64_t steps = layout.steps();
  const int64_t cell = layout.cell_bytes();
  for (int64_t first = 0; first < layout.columns; first += full_width) {
    const int64_t columns = std::min(full_width, layout.columns - first);
    const int64_t width = round_up(columns, lanes);
    if (columns < width) std::memset(target, 0, steps * width * cell);
    const std::byte* source = static_cast<const std::byte*>(cells) + (first * strides[1] * cell);
    copy_strided({steps, columns}, cell, source, strides, target, {width, 1});
    target += steps * width * cell;
  }
}

PackedWeights::PackedWeights(const Tensor& weights, const Encoding& activations)
    : panels_{
          .dtype = weights.dtype(),
          .table_row = find_kernels(activations, {weights.dtype(), stored_bits(weights.dtype())}),
          .groups = weights.shape()[0],
          .columns = weights.shape()[1],
          .segments = weights.shape()[2],
          .segment_length = weights.shape()[3]} {
  ensure(panels_.table_row != nullptr, "the kernel table has a row for these weights");
  const Tensor cells = panels_.is_integer()
                           ? integer_cells(weights)
                           : reshaped(weights, {panels_.groups, panels_.columns, panels_.steps()});
  storage_ = WeightSlabs::empty({panels_.groups, panels_.group_bytes()});
  for (int64_t group = 0; group < panels_.groups; ++group) {
    pack_group(panels_, selected(cells, 0, group).data(), {cells.strides()[2], cells.strides()[1]},
               selected(storage_, 0, group).mutable_data());
  }
  panels_.data = storage_.data();
}

// [groups, columns, steps], each cell four weights of one segment. Also sums the columns.
Tensor PackedWeights::integer_cells(const Tensor& weights) {
  Tensor cells = Tensor::zeros(DType::kI32, {panels_.groups, panels_.columns, panels_.steps()});
  const Shape padded = weights.shape().slice(0, 3) + Shape{4 * panels_.segment_steps()};
  copy_strided(weights.shape(), 1, weights.data(), weights.strides(), cells.mutable_data(),
               row_major_strides(padded));

  column_sums_ = Tensor::empty(DType::kI32, {panels_.groups * panels_.columns});
  const int64_t depth = 4 * panels_.steps();
  for (int64_t column = 0; column < column_sums_.size(); ++column) {
    int32_t sum = 0;
    int32_t magnitude = 0;
    for (const int8_t weight : std::span(cells.data<int8_t>() + (column * depth), depth)) {
      sum += weight;
      magnitude += std::abs(weight);
    }
    panels_.heaviest_column =
        std::max(panels_.heaviest_column, (int64_t{magnitude} + std::abs(sum)) / 2);
    column_sums_.mutable_data<int32_t>()[column] = sum;
  }
  panels_.column_sums = column_sums_.data<int32_t>();
  const int bits = bits_needed({cells.data<int8_t>(), static_cast<size_t>(cells.bytes())});
  panels_.table_row = find_kernels(panels_.table_row->activations, per_channel(DType::kI8, bits));
  return cells;
}

}  // namespace narrowcast::kernels
