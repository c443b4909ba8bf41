#include "kernels/packed_head.h"

#include "kernels/product.h"
#include "kernels/survey.h"

namespace narrowcast::kernels {
namespace {

// No norm bounds the values of one channel across tokens. So they reach only 2^11, and are summed
// in runs this long: with weights whose norm is 2^15, a sum stays below 2^15 * 2^11 * sqrt(1024).
constexpr Encoding kValueRows = per_row(DType::kI16, 12);
constexpr int64_t kLongestRun = 992;

int64_t code_bytes(const Panels& keys, const Panels& values) {
  const RowRounding longer{kInt16Rows, std::max(keys.segment_length, values.columns)};
  return keys.columns * longer.row_bytes();
}

}  // namespace

PackedHead::PackedHead(const Matrices& keys, const Matrices& values, bool rounds)
    : all_keys_(keys), all_values_(values), keys_(keys.layout()), values_(values.layout()) {
  if (rounds) {
    keys_.dtype = values_.dtype = DType::kI16;
    keys_.table_row = values_.table_row = find_kernels(kInt16Rows, kInt16Weights);
    bytes_ = code_bytes(keys_, values_) + (8 * keys_.columns);
  }
  bytes_ += keys_.group_bytes() + values_.group_bytes();
}

PackedHead PackedHead::pack(int64_t matrix, std::byte* storage) const {
  PackedHead head = *this;
  if (keys_.is_integer()) {
    head.round_and_pack(matrix, storage);
  } else {
    head.keys_ = all_keys_.pack(matrix, storage);
    head.values_ = all_values_.pack(matrix, storage + keys_.group_bytes());
  }
  return head;
}

void PackedHead::round_and_pack(int64_t matrix, std::byte* storage) {
  const int64_t tokens = keys_.columns;
  std::byte* const value_panels = storage + keys_.group_bytes();
  std::byte* const codes = value_panels + values_.group_bytes();
  auto* const scales = reinterpret_cast<float*>(codes + code_bytes(keys_, values_));
  keys_.data = storage;
  values_.data = value_panels;
  key_scales_ = scales;
  value_scales_ = scales + tokens;

  const RowRounding of_keys{kInt16Rows, keys_.segment_length};
  of_keys.round(
      {.data = all_keys_.row(matrix, 0), .rows = tokens, .row_stride = all_keys_.column_stride()},
      codes, of_keys.row_bytes(), scales, nullptr);
  pack_group(keys_, codes, {1, of_keys.row_bytes() / 4}, storage);

  const RowRounding of_values{kValueRows, values_.columns};
  const int64_t stride = of_values.row_codes();
  of_values.round(all_values_.rows(matrix, 0, tokens), codes, 2 * stride, scales + tokens, nullptr);
  const int64_t width = panel_size().width;
  for (int64_t column = 0; column < stride; column += width) {
    pair_rows(reinterpret_cast<const int16_t*>(codes) + column, tokens, stride,
              std::min(width, stride - column), value_panels + values_.offset_of(column));
  }
}

bool PackedHead::is_finite() const {
  if (key_scales_) return are_finite(key_scales_, 2 * keys_.columns);
  return are_finite(reinterpret_cast<const float*>(keys_.data),
                    (keys_.group_bytes() + values_.group_bytes()) / 4);
}

void PackedHead::sum_values(const Patches& weights, float* result, int64_t stride) const {
  const int64_t tokens = weights.row_stride;
  Panels used = values_;
  used.stored_steps = values_.steps();
  Epilogue epilogue{.residual_stride = stride, .result = result, .result_stride = stride};
  Patches run = weights;
  int64_t done = 0;
  do {
    run.data = static_cast<const float*>(weights.data) + done;
    used.first_step = done / used.step_length();
    used.segment_length = value_scales_ ? std::min(kLongestRun, tokens - done) : tokens;
    if (value_scales_) used.transform.factors = value_scales_ + done;
    multiply(run, used, epilogue);
    epilogue.residual = result;
    done += used.segment_length;
  } while (done < tokens);
}

}  // namespace narrowcast::kernels
