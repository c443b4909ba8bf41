#include "kernels/row_rounding.h"

#include <bit>
#include <cmath>

#include "kernels/attention.h"
#include "kernels/product.h"
#include "support.h"
#include "tensor/views.h"

namespace narrowcast::kernels {
namespace {

using test::distance;
using test::random;

Tensor rounded_product(const Tensor& rows, const PackedWeights& weights, int threads = 2) {
  const int64_t columns = weights.panels().columns;
  Tensor result = Tensor::empty(DType::kF32, {rows.shape()[0], columns});
  ThreadPool pool(threads);
  multiply({.data = rows.data(), .rows = rows.shape()[0], .row_stride = rows.shape()[1]},
           weights.panels(), {.result = result.mutable_data(), .result_stride = columns}, pool);
  return result;
}

Tensor one_segment(const Tensor& matrix) {
  return reshaped(matrix, {1, matrix.shape()[0], 1, matrix.shape()[1]});
}

Tensor filled(DType dtype, const Shape& shape, double value) {
  return random(dtype, shape, value, value);
}

FOR_EACH_INSTRUCTION_SET(RoundedRows);

TEST_P(RoundedRows, InInt16AreWithinHalfAStepOfEachElement) {
  for (const Shape& size : {Shape{1, 1, 1}, {3, 33, 5}, {13, 7, 20}, {700, 40, 1101}}) {
    const int64_t depth = size[2];
    const Tensor rows = random(DType::kF32, {size[0], depth});
    const Tensor codes = one_segment(random(DType::kI16, {size[1], depth}, -900, 900));
    const PackedWeights weights(codes, kInt16Rows);
    ASSERT_TRUE(weights.panels().rounds_rows());
    const Tensor got = rounded_product(rows, weights);
    const Tensor exact = rounded_product(rows, PackedWeights(codes.contiguous(DType::kF32)));
    // A row's norm is at most sqrt(depth), and the errors of its elements add up at random.
    EXPECT_LT(distance(got, exact), 900.0 * static_cast<double>(depth) / 32767) << depth;
    EXPECT_EQ(got, rounded_product(rows, weights, 3));
  }
}

TEST_P(RoundedRows, InBf16AreMultipliedAsIfTheyHadBeenCast) {
  for (const Shape& size : {Shape{1, 1, 1}, {1, 70, 131}, {3, 33, 5}, {150, 40, 1101}}) {
    const Tensor rows = random(DType::kF32, {size[0], size[2]});
    const Tensor halves = one_segment(random(DType::kBF16, {size[1], size[2]}));
    const Tensor cast = rows.contiguous(DType::kBF16).contiguous(DType::kF32);
    EXPECT_LT(distance(rounded_product(rows, PackedWeights(halves, half_floats(DType::kBF16))),
                       rounded_product(cast, PackedWeights(halves))),
              2e-4)
        << size[2];
  }
}

TEST_P(RoundedRows, InBf16KeepAnInfinityToThemselves) {
  const Tensor rows = filled(DType::kF32, {3, 17}, 1);
  rows.mutable_data<float>()[17] = INFINITY;
  const PackedWeights weights(filled(DType::kBF16, {1, 1, 1, 17}, 2), half_floats(DType::kBF16));
  EXPECT_THAT(rounded_product(rows, weights).to_vector<float>(),
              testing::ElementsAre(34, INFINITY, 34));
}

TEST_P(RoundedRows, CannotOverflowInInt16) {
  // Parallel vectors make the largest sum. The second weights are too heavy, and stay exact too.
  for (const double weight : {620, 32767}) {
    const PackedWeights weights(filled(DType::kI16, {1, 20, 1, 4096}, weight), kInt16Rows);
    EXPECT_EQ(weights.panels().rounds_rows(), weight == 620);
    EXPECT_LT(distance(rounded_product(filled(DType::kF32, {7, 4096}, -3), weights),
                       filled(DType::kF32, {7, 20}, -3 * 4096 * weight)),
              weight);
  }
}

TEST_P(RoundedRows, KeepANaNAndZerosToTheirRows) {
  for (const Encoding& encoding : {kUint8Rows, kInt16Rows}) {
    const DType dtype = is_byte(encoding.dtype) ? DType::kI8 : DType::kI16;
    const PackedWeights weights(filled(dtype, {1, 3, 1, 37}, 2), encoding);
    const Tensor rows = Tensor::zeros(DType::kF32, {4, 37});
    rows.mutable_data<float>()[36] = NAN;
    rows.mutable_data<float>()[37] = -INFINITY;
    rows.mutable_data<float>()[147] = 5;
    const std::vector<float> expected{NAN, NAN, NAN, NAN, NAN, NAN, 0, 0, 0, 10, 10, 10};
    EXPECT_LT(distance(rounded_product(rows, weights), Tensor::of({4, 3}, expected)), 1e-5);
  }
}

TEST_P(RoundedRows, AreTransformedAsTheDefinitionSays) {
  for (const int64_t block : {1, 8, 16, 32, 64, 128}) {
    const int64_t length = 3 * block;
    const Tensor x = random(DType::kF32, {length});
    const Tensor offsets = random(DType::kF32, {length}, 1, 2);
    const Tensor factors = random(DType::kF32, {length}, -3, 3);
    const RowRounding rounding{
        kUint8Rows, length, 1, {offsets.data<float>(), factors.data<float>(), block}};
    const Tensor codes = Tensor::empty(DType::kU8, {rounding.row_bytes()});
    const Tensor scratch = Tensor::empty(DType::kU8, {rounding.scratch_bytes()});
    float scale = 0;
    rounding.round({.data = x.data(), .rows = 1}, codes.mutable_data(), 0, &scale,
                   scratch.mutable_data());
    double peak = 0;
    for (int64_t i = 0; i < length; ++i) {
      double expected = 0;
      for (int64_t j = i / block * block; j < (i / block + 1) * block; ++j) {
        const int sign =
            std::popcount(static_cast<uint64_t>(i & j & (block - 1))) % 2 == 0 ? 1 : -1;
        expected += sign * (double{x.data<float>()[j]} - offsets.data<float>()[j]) *
                    factors.data<float>()[j];
      }
      EXPECT_NEAR(codes.data<uint8_t>()[i] - 128, expected / scale, 0.501) << block;
      peak = std::max(peak, std::abs(expected));
    }
    EXPECT_NEAR(peak / scale, 127, 1e-3);
  }
}

TEST_P(RoundedRows, ServeAttentionOverAnyNumberOfKeys) {
  ThreadPool pool(2);
  const std::array steps{ScoreStep{}};
  for (const int64_t tokens : {1, 37, 2101}) {
    const Tensor queries = random(DType::kF32, {2, 29, 21}, -0.3, 0.3);
    const Tensor keys = random(DType::kF32, {2, 21, tokens});
    // Equal values under nearly equal weights make the largest sums.
    for (const Tensor& values :
         {random(DType::kF32, {2, tokens, 35}), filled(DType::kF32, {2, tokens, 35}, 1)}) {
      const double error = distance(attention(queries, keys, values, steps, DType::kI16, pool),
                                    attention(queries, keys, values, steps, DType::kF32, pool));
      EXPECT_LT(error, 3e-4) << tokens;
    }
  }
}

}  // namespace
}  // namespace narrowcast::kernels
