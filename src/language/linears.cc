#include "language/linears.h"

#include "base/arithmetic.h"
#include "kernels/product.h"
#include "language/largest.h"
#include "tensor/paging.h"
#include "tensor/views.h"

namespace narrowcast::language {
namespace {

// One in so many of a screen's results is scored again.
constexpr int64_t kColumnsPerCandidate = 96;

const float* data_or_null(const std::vector<float>& values) {
  return values.empty() ? nullptr : values.data();
}

float* row_of(const Tensor& rows, int64_t row) {
  return rows.mutable_data<float>() + (row * rows.strides()[0]);
}

}  // namespace

void Linears::add(const LinearPlan& plan, Tensor result, bool rounds_rows, int screen_bits) {
  products_.push_back(plan.product);
  if (const auto* plain = std::get_if<cpu::Weights>(&plan.weights)) {
    const Tensor& stored = plain->stored;
    const Tensor columns = stored.view({1, stored.shape()[1], 1, stored.shape()[0]},
                                       {0, stored.strides()[1], 0, stored.strides()[0]});
    std::vector<float> scales = plain->scales_along(1).value_or(std::vector<float>());
    if (std::ranges::count(scales, 1) == std::ssize(scales)) scales = {};
    in_floats_.push_back({kernels::PackedWeights(columns), scales, plan.bias, std::move(result)});
    release_pages(stored);
    return;
  }
  const auto& blocks = std::get<kernels::BlockWeights>(plan.weights);
  const auto codes = rounds_rows ? kernels::BlockCodes::of(blocks) : std::nullopt;
  if (!codes) {
    in_floats_.push_back({kernels::PackedWeights(blocks), {}, plan.bias, std::move(result)});
  } else if (screen_bits > 0) {
    in_integers_.push_back(
        {kernels::BlockMatrix(codes->coarsened(screen_bits)), codes, plan.bias, std::move(result)});
  } else {
    in_integers_.push_back({kernels::BlockMatrix(*codes), {}, plan.bias, std::move(result)});
  }
}

bool Linears::is_batch_invariant() const {
  return std::ranges::none_of(
      in_floats_, [](const InFloats& product) { return product.weights.panels().block > 0; });
}

void Linears::add_to(Footprint& footprint) const {
  footprint.add(in_integers_);
  for (const InIntegers& product : in_integers_) footprint.add(product.bias);
}

kernels::RowBlock* Linears::codes(int64_t row) const {
  return codes_.mutable_data<kernels::RowBlock>() +
         (row * divide_up(rows_.shape()[1], kernels::kBlockLength));
}

void Linears::round(int64_t first, int64_t end) const {
  for (int64_t row = first; row < end && !in_integers_.empty(); ++row)
    kernels::round_to_blocks(row_of(rows_, row), rows_.shape()[1], codes(row));
}

void Linears::run(const InFloats& product, int64_t first, int64_t end, ThreadPool& pool) const {
  const kernels::Panels& panels = product.weights.panels();
  Tensor rows = sliced(rows_, 0, first, end - first);
  if (panels.segment_length > rows.shape()[1])
    rows = passes::zero_padded(rows, {end - first, panels.segment_length});
  kernels::multiply(
      {.data = rows.data(), .rows = end - first, .row_stride = rows.strides()[0], .in_order = true},
      panels,
      {.column_scales = data_or_null(product.scales),
       .bias = data_or_null(product.bias),
       .result = row_of(product.result, first),
       .result_stride = product.result.strides()[0]},
      pool);
}

void Linears::rescore(const InIntegers& product, int64_t row) const {
  if (!product.exact) return;
  const int64_t columns = product.weights.columns();
  float* scores = row_of(product.result, row);
  const Tokens best = find_largest({scores, static_cast<size_t>(columns)},
                                   divide_up(columns, kColumnsPerCandidate));
  kernels::multiply_columns(codes(row), *product.exact, data_or_null(product.bias), best, scores);
}

void Linears::run(int64_t first, int64_t end, ThreadPool& pool) const {
  for (const InFloats& product : in_floats_) run(product, first, end, pool);
  if (in_integers_.empty()) return;
  std::vector<kernels::BlockProduct> products;
  products.reserve(in_integers_.size());
  for (const InIntegers& product : in_integers_) {
    products.push_back({&product.weights, data_or_null(product.bias), row_of(product.result, first),
                        product.result.strides()[0]});
  }
  kernels::multiply(codes(first), end - first, products, pool);
  for (const InIntegers& product : in_integers_) {
    if (!product.exact) continue;
    pool.run(end - first, product.weights.columns(),
             [&](int64_t row, int) { rescore(product, first + row); });
  }
}

}  // namespace narrowcast::language
