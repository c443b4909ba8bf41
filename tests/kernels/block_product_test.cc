#include "kernels/block_product.h"

#include <cmath>

#include "base/arithmetic.h"
#include "support.h"
#include "tensor/views.h"

namespace narrowcast::kernels {
namespace {

BlockCodes random_blocks(int64_t columns, int64_t blocks, int bits) {
  const double half = std::ldexp(1, bits - 1);
  std::vector<double> codes =
      test::random(DType::kF64, {columns, blocks * kBlockLength}, -half, half).to_vector<double>();
  for (double& code : codes) code = std::min(std::floor(code), half - 1);
  // Whole blocks at either end of the range would overflow a short sum that is too long.
  std::fill_n(codes.begin(), kBlockLength, half - 1);
  std::fill_n(codes.end() - kBlockLength, kBlockLength, -half);
  return {Tensor::of({columns, blocks * kBlockLength}, codes).contiguous(DType::kI8),
          test::random(DType::kBF16, {columns, blocks}).contiguous(DType::kF32)};
}

std::vector<RowBlock> rounded_rows(const Tensor& rows) {
  const int64_t blocks = divide_up(rows.shape()[1], kBlockLength);
  std::vector<RowBlock> rounded(round_up(rows.shape()[0], kRowsInBlockTile) * blocks);
  for (int64_t row = 0; row < rows.shape()[0]; ++row)
    round_to_blocks(selected(rows, 0, row).data<float>(), rows.shape()[1], &rounded[row * blocks]);
  return rounded;
}

Tensor block_product_by_definition(const RowBlock* rows, int64_t count, const BlockCodes& weights) {
  const int64_t blocks = weights.scales.shape()[1];
  std::vector<double> sums;
  for (int64_t row = 0; row < count; ++row) {
    for (int64_t column = 0; column < weights.scales.shape()[0]; ++column) {
      double& sum = sums.emplace_back();
      for (int64_t k = 0; k < blocks * kBlockLength; ++k) {
        const RowBlock& block = rows[(row * blocks) + (k / kBlockLength)];
        const int64_t at = (column * blocks * kBlockLength) + k;
        sum += double{block.scale} * block.codes[k % kBlockLength] *
               (weights.codes.data<int8_t>()[at] + double{weights.offset}) *
               weights.scales.data<float>()[at / kBlockLength];
      }
    }
  }
  return Tensor::of({count, weights.scales.shape()[0]}, sums);
}

Tensor block_product(const RowBlock* rows, int64_t count, const BlockMatrix& matrix, int threads) {
  Tensor result = Tensor::empty(DType::kF32, {count, matrix.columns()});
  const BlockProduct product{&matrix, nullptr, result.mutable_data<float>(), matrix.columns()};
  ThreadPool pool(threads);
  multiply(rows, count, {&product, 1}, pool);
  return result;
}

FOR_EACH_INSTRUCTION_SET(Blocks);

TEST_P(Blocks, RowsAreRoundedToTheNearestCode) {
  const Tensor row = test::random(DType::kF32, {1, 150}, -5, 5);
  const std::vector<RowBlock> blocks = rounded_rows(row);
  for (int64_t i = 0; i < 3 * kBlockLength; ++i) {
    const RowBlock& block = blocks[i / kBlockLength];
    const float value = i < row.size() ? row.data<float>()[i] : 0;
    EXPECT_NEAR(block.scale * block.codes[i % kBlockLength], value, 5.0 / 254);
  }
  row.mutable_data<float>()[70] = INFINITY;
  EXPECT_TRUE(std::isnan(rounded_rows(row)[1].scale));
}

TEST_P(Blocks, MatchTheirDefinitionAtEachWidth) {
  const Tensor rows = test::random(DType::kF32, {7, 3 * kBlockLength});
  std::fill_n(rows.mutable_data<float>(), 3 * kBlockLength, 1.0F);
  const std::vector<RowBlock> rounded = rounded_rows(rows);
  for (int bits = 2; bits <= 8; ++bits) {
    for (const int64_t columns : {1, 37, 261}) {
      const BlockCodes weights = random_blocks(columns, 3, bits);
      const BlockMatrix matrix(weights);
      EXPECT_EQ(matrix.bits(), bits);
      const Tensor all = block_product(rounded.data(), 7, matrix, 2);
      EXPECT_LT(test::distance(all, block_product_by_definition(rounded.data(), 7, weights)),
                std::ldexp(2e-5, bits));
      for (const int64_t count : {1, 2, 5})
        EXPECT_EQ(block_product(rounded.data(), count, matrix, 1), sliced(all, 0, 0, count));
    }
  }
}

TEST_P(Blocks, AScreenIsCloseAndItsCandidatesAreExact) {
  const BlockCodes weights = random_blocks(200, 2, 7);
  const std::vector<RowBlock> row = rounded_rows(test::random(DType::kF32, {1, 128}));
  const Tensor exact = block_product_by_definition(row.data(), 1, weights);
  const BlockCodes coarse = weights.coarsened(4);
  const Tensor scores = block_product(row.data(), 1, BlockMatrix(coarse), 1);
  EXPECT_LT(test::distance(scores, block_product_by_definition(row.data(), 1, coarse)), 1e-2);
  EXPECT_LT(test::distance(scores, exact),
            test::distance(exact, Tensor::zeros(DType::kF64, {1, 200})) / 5);
  const int32_t best[] = {0, 77, 199};
  multiply_columns(row.data(), weights, nullptr, best, scores.mutable_data<float>());
  for (const int32_t column : best)
    EXPECT_NEAR(scores.data<float>()[column], exact.data<double>()[column], 1e-3);
}

}  // namespace
}  // namespace narrowcast::kernels
