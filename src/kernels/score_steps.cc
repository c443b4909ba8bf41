#include "kernels/score_steps.h"

#include <cmath>

#include "kernels/product.h"
#include "kernels/rows.h"
#include "kernels/survey.h"
#include "tensor/reader.h"

namespace narrowcast::kernels {
namespace {

using Kind = ScoreStep::Kind;

// The step that adds a mask, if it alone decides which weights are zero.
const ScoreStep* only_mask(std::span<const ScoreStep> steps) {
  while (steps[0].kind == Kind::kScale || steps[0].kind == Kind::kTanh) steps = steps.subspan(1);
  const bool decides =
      steps[0].kind == Kind::kAdd && steps[1].kind == Kind::kSoftmax && steps.back().filler == 0;
  return decides ? steps.data() : nullptr;
}

}  // namespace

Weigher::Weigher(std::span<const ScoreStep> steps, const Shape& batch, int64_t rows,
                 int64_t length) {
  constexpr int64_t kFewestToSkip = 96;
  for (; steps[0].kind == Kind::kScale; steps = steps.subspan(1)) {
    epilogue_.scale *= scalar_of<float>(*steps[0].operand);
  }
  if (steps[0].kind == Kind::kTanh) epilogue_.activation = Unary::kTanh;
  for (const ScoreStep& step : steps) {
    Bound& bound = steps_.emplace_back(Bound{step.kind, step.filler});
    if (step.kind == Kind::kScale) bound.number = scalar_of<float>(*step.operand);
    if (step.kind == Kind::kScale || !step.operand) continue;
    const Shape& shape = step.operand->shape();
    bound.whole_rows = step.kind != Kind::kAdd && (shape.empty() || shape.back() == 1);
    const int64_t columns = bound.whole_rows ? 1 : length;
    const Tensor operand =
        with_dense_rows(broadcast_to(*step.operand, broadcast_shapes(shape, {columns})));
    bound.operand = {operand, batch, rows, columns};
    if (&step == only_mask(steps) && std::min(rows, length) >= kFewestToSkip) {
      find_ends(operand, batch, rows);
    }
  }
}

// Finds each row's last unmasked key. Exporters mask with minus infinity or the lowest float. A
// fully masked row keeps its whole length, as its softmax covers all keys.
void Weigher::find_ends(const Tensor& mask, const Shape& batch, int64_t rows) {
  constexpr float kHidden = -3e38F;
  const int64_t length = mask.shape().back();
  const Shape outer = mask.shape().slice(0, mask.rank() - 1);
  const Tensor ends = Tensor::empty(DType::kI64, outer + Shape{1});
  for (int64_t row = 0; row < ends.size(); ++row) {
    const float* addends = mask.data<float>() + offset_at(row, outer, mask.strides());
    const int64_t end = end_of_those_above(addends, length, kHidden);
    ends.mutable_data<int64_t>()[row] = end == 0 ? length : end;
    ends_early_ |= end > 0 && end < length;
  }
  ends_ = {ends, batch, rows, 1};
}

int64_t Weigher::end_of(int64_t matrix, int64_t first, int64_t count) const {
  const int64_t* ends = ends_.row<int64_t>(matrix, first);
  int64_t end = 0;
  for (int64_t i = 0; i < count; ++i) end = std::max(end, ends[i * ends_.row_stride()]);
  return end;
}

void Weigher::weigh(const Patches& queries, const Panels& keys, const float* key_scales,
                    int64_t matrix, int64_t first, float* weights) const {
  Epilogue epilogue = epilogue_for(matrix, first, weights, keys.columns);
  epilogue.column_scales = key_scales;
  multiply(queries, keys, epilogue);
  apply_the_rest(matrix, first, queries.rows, weights, keys.columns, keys.is_integer());
}

void Weigher::weigh(std::span<float> products, int64_t matrix, int64_t index) const {
  const int64_t length = std::ssize(products);
  finish_matrix(products.data(), 1, length, epilogue_for(matrix, index, products.data(), length));
  apply_the_rest(matrix, index, 1, products.data(), length, false);
}

Epilogue Weigher::epilogue_for(int64_t matrix, int64_t first, float* weights,
                               int64_t length) const {
  Epilogue epilogue = epilogue_;
  epilogue.result = weights;
  epilogue.result_stride = length;
  if (steps_[0].kind == Kind::kAdd) {
    epilogue.residual = steps_[0].operand.row(matrix, first);
    epilogue.residual_stride = steps_[0].operand.row_stride();
  }
  return epilogue;
}

void Weigher::apply_the_rest(int64_t matrix, int64_t first, int64_t rows, float* weights,
                             int64_t length, bool is_coarse) const {
  for (const Bound& step : std::span(steps_).subspan(steps_[0].kind == Kind::kAdd ? 1 : 0)) {
    if (step.kind == Kind::kSoftmax) {
      (is_coarse ? coarse_softmax_rows : softmax_rows)(weights, rows, length);
      continue;
    }
    for (int64_t i = 0; i < rows && length > 0; ++i) {
      apply(step, matrix, first + i, {weights + (i * length), static_cast<size_t>(length)});
    }
  }
}

void Weigher::apply(const Bound& step, int64_t matrix, int64_t index, std::span<float> row) {
  const float number = step.number;
  if (step.kind == Kind::kScale) {
    for (float& score : row) score *= number;
  } else if (step.kind == Kind::kAdd) {
    const float* addends = step.operand.row(matrix, index);
    for (float& score : row) score += *addends++;
  } else if (step.kind == Kind::kFillNaN) {
    // One NaN makes the softmax's sum NaN, and so the whole row.
    if (std::isnan(row[0])) std::ranges::fill(row, number);
  } else if (step.kind != Kind::kTanh) {
    const uint8_t* flags = step.operand.row<uint8_t>(matrix, index);
    const bool fills = step.kind == Kind::kFillIf;
    if (!step.whole_rows) {
      for (float& score : row) score = (*flags++ != 0) == fills ? number : score;
    } else if ((*flags != 0) == fills) {
      std::ranges::fill(row, number);
    }
  }
}

}  // namespace narrowcast::kernels
