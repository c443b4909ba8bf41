#include "kernels/product.h"

#include <cmath>

#include "kernels/gemm_f64.h"
#include "support.h"
#include "tensor/views.h"

namespace narrowcast::kernels {
namespace {

using test::distance;
using test::random;

// Around the sizes of a tile, a vector, a panel and a slice.
struct GemmSize {
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

constexpr GemmSize kSizes[] = {{1, 1, 1},      {1, 70, 131}, {2, 17, 8},
                               {3, 33, 4},     {5, 64, 516}, {13, 7, 20},
                               {151, 130, 36}, {45, 41, 48}, {7, 49, 1100}};

// (a - zero_point) times b, which is [columns, depth].
Tensor by_definition(const Tensor& a, const Tensor& b, double zero_point = 0) {
  const std::vector<double> x = a.to_vector<double>();
  const std::vector<double> w = b.to_vector<double>();
  const int64_t depth = a.shape()[1];
  std::vector<double> sums;
  for (int64_t row = 0; row < a.shape()[0]; ++row) {
    for (int64_t column = 0; column < b.shape()[0]; ++column) {
      double& sum = sums.emplace_back();
      for (int64_t k = 0; k < depth; ++k) {
        sum += (x[(row * depth) + k] - zero_point) * w[(column * depth) + k];
      }
    }
  }
  return Tensor::of({a.shape()[0], b.shape()[0]}, sums);
}

Tensor product(const Tensor& a, const Tensor& b, Epilogue epilogue = {}, int32_t zero_point = 0,
               int threads = 2) {
  const int64_t rows = a.shape()[0];
  const int64_t depth = a.shape()[1];
  const int64_t columns = b.shape()[0];
  const PackedWeights weights(reshaped(b, {1, columns, 1, depth}),
                              a.dtype() == DType::kU8 ? kStaticUint8 : kFp32);
  Tensor result = Tensor::empty(epilogue.dtype, {rows, columns});
  epilogue.result = result.mutable_data();
  epilogue.result_stride = epilogue.residual_stride = columns;
  ThreadPool pool(threads);
  multiply({a.data(), a.dtype(), zero_point, rows, depth}, weights.panels(), epilogue, pool);
  return result;
}

FOR_EACH_INSTRUCTION_SET(Product);

TEST_P(Product, MatchesItsDefinitionForEachWeightFormat) {
  for (const auto [rows, columns, depth] : kSizes) {
    for (const DType dtype : {DType::kF32, DType::kF16, DType::kBF16, DType::kI8}) {
      const Tensor a = random(DType::kF32, {rows, depth});
      const Tensor b = random(dtype, {columns, depth}, -2, 2);
      EXPECT_LT(distance(product(a, b), by_definition(a, b)), 2e-4) << name_of(dtype) << depth;
      EXPECT_EQ(product(a, b, {}, 0, 1), product(a, b, {}, 0, 3));
    }
  }
}

TEST_P(Product, BlocksOfCodesMatchTheirValues) {
  for (const DType dtype : {DType::kI4, DType::kU8}) {
    const BlockWeights weights{random(dtype, {70, 64}, dtype == DType::kI4 ? -8 : 0, 7),
                               random(DType::kF32, {70, 2}),
                               random(DType::kI8, {70, 2}, 0, 3).contiguous(DType::kF32), 32};
    std::vector<double> values = weights.codes.to_vector<double>();
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = (values[i] - weights.zero_points.data<float>()[i / 32]) *
                  weights.scales.data<float>()[i / 32];
    }
    for (const int64_t rows : {1, 9}) {
      const Tensor a = random(DType::kF32, {rows, 64});
      const Tensor got = Tensor::empty(DType::kF32, {rows, 70});
      multiply({.data = a.data(), .rows = rows, .row_stride = 64}, PackedWeights(weights).panels(),
               {.result = got.mutable_data(), .result_stride = 70});
      EXPECT_LT(distance(got, by_definition(a, Tensor::of({70, 64}, values))), 1e-4);
    }
  }
}

TEST_P(Product, IntegersAreExact) {
  for (const auto [rows, columns, depth] : kSizes) {
    for (const double largest : {32, 64, 127}) {
      const Tensor a = random(DType::kU8, {rows, (depth + 3) / 4 * 4}, 0, 255);
      const Tensor b = random(DType::kI8, {columns, a.shape()[1]}, -largest, largest);
      EXPECT_EQ(distance(product(a, b, {.dtype = DType::kI32}, 77), by_definition(a, b, 77)), 0);
    }
  }
}

TEST_P(Product, IntegersNeverSaturate) {
  for (const double weight : {-128, -65, -64, 64, 65, 127}) {
    const Tensor a = random(DType::kU8, {7, 64}, 255, 255);
    const Tensor b = random(DType::kI8, {40, 64}, weight, weight);
    EXPECT_THAT(product(a, b, {.dtype = DType::kI32}).to_vector<double>(),
                testing::Each(64 * 255 * weight));
  }
}

TEST_P(Product, ShortSumsAreExactUpToTheirLimitAndNotUsedBeyond) {
  for (const double weight : {-33, -32, 32, 33}) {
    const Tensor a = random(DType::kU8, {67, 1040}, 255, 255);
    const Tensor b = random(DType::kI8, {70, 1040}, weight, weight);
    EXPECT_EQ(PackedWeights(reshaped(b, {1, 70, 1, 1040}), kStaticUint8).panels().has_short_sums,
              std::abs(weight) == 32);
    EXPECT_THAT(product(a, b, {.dtype = DType::kI32}).to_vector<double>(),
                testing::Each(1040 * 255 * weight));
  }
}

TEST_P(Product, EpilogueAppliesItsStagesInOrder) {
  constexpr int64_t kColumns = 37;
  const Tensor a = random(DType::kU8, {9, 8}, 0, 9);
  const Tensor b = random(DType::kI8, {kColumns, 8}, -9, 9);
  const Tensor bias = random(DType::kI8, {kColumns}, -9, 9).contiguous(DType::kF32);
  const Tensor residual = random(DType::kU8, {9, kColumns}, 0, 255);
  // Powers of two, so that fp32 computes each stage exactly.
  const Tensor got = product(a, b,
                             {.scale = 0.25F,
                              .bias = bias.data<float>(),
                              .fake_quantize = Quantization{0.5F, 31},
                              .residual = residual.data(),
                              .residual_map = Quantization{0.125F, 100},
                              .activation = Unary::kNegate,
                              .high = 20,
                              .dtype = DType::kU8,
                              .result_map = {0.25F, 77}},
                             3);
  std::vector<double> expected = by_definition(a, b, 3).to_vector<double>();
  for (size_t i = 0; i < expected.size(); ++i) {
    double x = (expected[i] / 4) + bias.data<float>()[i % kColumns];
    x = std::clamp(std::nearbyint(x * 2), -31.0, 224.0) / 2;
    x = std::min(-(x + ((residual.data<uint8_t>()[i] - 100) / 8.0)), 20.0);
    expected[i] = std::clamp(std::nearbyint(x * 4) + 77, 0.0, 255.0);
  }
  EXPECT_EQ(got.to_vector<double>(), expected);
}

TEST_P(Product, TheReferencesGemmInSinglePrecision) {
  const auto multiply = [](const Tensor& a, const Tensor& b, int threads) {
    ThreadPool pool(threads);
    Tensor c = Tensor::empty(DType::kF64, {a.shape()[0], b.shape()[0]});
    gemm_f64(a, permuted(b, {1, 0}), c.mutable_data<double>(), pool, Into::kReplace,
             Precision::kSingle);
    return c;
  };
  const Tensor b = random(DType::kF32, {301, 500});
  // Operands that fp32 cannot hold are as accurate as any.
  for (const double size : {1.0, 1e-60, 1e60}) {
    const Tensor a = random(DType::kF64, {251, 500}, -size, size);
    EXPECT_LT(distance(multiply(a, b, 2), by_definition(a, b)), 5e-5 * size);
    EXPECT_EQ(distance(multiply(a, b, 1), multiply(a, b, 3)), 0);
  }
  const Tensor bytes = random(DType::kI32, {20, 3000}, 240, 255);
  EXPECT_EQ(distance(multiply(bytes, bytes, 2), by_definition(bytes, bytes)), 0);
}

TEST_P(Product, TheReferencesGemmMatchesItsDefinition) {
  ThreadPool pool(2);
  for (const GemmSize size : kSizes) {
    const Tensor a = random(DType::kF64, {size.rows, size.depth});
    const Tensor c = Tensor::empty(DType::kF64, {size.rows, size.columns});
    for (const DType dtype : {DType::kF64, DType::kF32, DType::kF16, DType::kI32, DType::kI64}) {
      const Tensor transposed = permuted(random(dtype, {size.columns, size.depth}, -3, 3), {1, 0});
      for (const Tensor& b : {transposed, transposed.contiguous()}) {
        gemm_f64(a, b, c.mutable_data<double>(), pool);
        EXPECT_LT(distance(c, by_definition(a, permuted(b, {1, 0}))), 1e-12);
      }
    }
  }
}

}  // namespace
}  // namespace narrowcast::kernels
