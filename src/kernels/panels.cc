#include "kernels/panels.h"

#include "base/arithmetic.h"
#include "base/errors.h"
#include "formats/codec.h"
#include "formats/short_sums.h"
#include "tensor/arena.h"
#include "tensor/copy.h"
#include "tensor/views.h"

namespace narrowcast::kernels {
namespace {

// Of [groups, columns, steps]. A rounded row's norm is about 2^15, and by Cauchy and Schwarz a sum
// is at most that times the column's.
bool int16_sums_fit(const Tensor& cells) {
  constexpr int64_t kLargestNorm = 40'000;
  const int64_t depth = 2 * cells.shape()[2];
  for (int64_t first = 0; first < 2 * cells.size(); first += depth) {
    int64_t squares = 0;
    for (const int32_t weight : std::span(cells.data<int16_t>() + first, depth))
      squares += static_cast<int64_t>(weight * weight);
    if (squares > kLargestNorm * kLargestNorm) return false;
  }
  return true;
}

// Of whole runs of weights.
bool are_sums_short(std::span<const int8_t> weights) {
  for (size_t run = 0; run < weights.size(); run += kShortSumRun) {
    if (std::max(weight_of_short_sum(&weights[run]), weight_of_short_sum(&weights[run + 2])) >
        kHeaviestShortSum) {
      return false;
    }
  }
  return true;
}

}  // namespace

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

PackedWeights::PackedWeights(const Tensor& weights, const Encoding& activations,
                             RowConstants before_rounding)
    : panels_{
          .dtype = weights.dtype(),
          .table_row = find_kernels(activations, {weights.dtype(), stored_bits(weights.dtype())}),
          .groups = weights.shape()[0],
          .columns = weights.shape()[1],
          .segments = weights.shape()[2],
          .segment_length = weights.shape()[3]},
      before_rounding_(std::move(before_rounding)) {
  ensure(panels_.table_row != nullptr, "the kernel table has a row for these weights");
  const Tensor cells = panels_.step_length() > 1
                           ? whole_cells(weights)
                           : reshaped(weights, {panels_.groups, panels_.columns, panels_.steps()});
  if (panels_.dtype == DType::kI16 && !int16_sums_fit(cells)) {
    *this = PackedWeights(weights.contiguous(DType::kF32));
    return;
  }
  if (panels_.is_integer() && panels_.dtype == DType::kI8) survey_bytes(cells);
  panels_.transform = {before_rounding_.offsets.data<float>(),
                       before_rounding_.factors.data<float>(), before_rounding_.rotation};
  storage_ = WeightSlabs::empty({panels_.groups, panels_.group_bytes()});
  for (int64_t group = 0; group < panels_.groups; ++group) {
    pack_group(panels_, selected(cells, 0, group).data(), {cells.strides()[2], cells.strides()[1]},
               selected(storage_, 0, group).mutable_data());
  }
  panels_.data = storage_.data();
}

PackedWeights PackedWeights::as_floats() const {
  const PanelSize size = panel_size();
  const int64_t steps = panels_.steps();
  const Tensor cells = Tensor::empty(
      DType::kI16, {1, panels_.columns, panels_.segments, 2 * panels_.segment_steps()});
  for (int64_t first = 0; first < panels_.columns; first += size.width) {
    const int64_t columns = std::min(size.width, panels_.columns - first);
    copy_strided({columns, steps}, 4, panels_.data + panels_.offset_of(first),
                 {1, round_up(columns, size.lanes)}, cells.mutable_data() + (4 * first * steps),
                 {steps, 1});
  }
  return PackedWeights(sliced(cells, 3, 0, panels_.segment_length).contiguous(DType::kF32));
}

// [groups, columns, steps], each cell four bytes of weights of one segment.
Tensor PackedWeights::whole_cells(const Tensor& weights) const {
  Tensor cells = Tensor::zeros(DType::kI32, {panels_.groups, panels_.columns, panels_.steps()});
  const Shape padded =
      weights.shape().slice(0, 3) + Shape{panels_.step_length() * panels_.segment_steps()};
  copy_strided(weights.shape(), size_of(weights.dtype()), weights.data(), weights.strides(),
               cells.mutable_data(), row_major_strides(padded));
  return cells;
}

// Sums the columns, and finds the fastest kernel that is exact for them.
void PackedWeights::survey_bytes(const Tensor& cells) {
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
  const std::span all(cells.data<int8_t>(), static_cast<size_t>(cells.bytes()));
  const int bits = bits_needed(all);
  panels_.table_row = find_kernels(panels_.table_row->activations, per_channel(DType::kI8, bits));
  panels_.has_short_sums = bits < 8 && panels_.segment_steps() % 2 == 0 && are_sums_short(all);
}

}  // namespace narrowcast::kernels
