#include "analysis/gram.h"

#include "support.h"
#include "tensor/views.h"

namespace narrowcast::analysis {
namespace {

TEST(Gram, IsTheSumOverAllRowsHoweverFewAreHeld) {
  constexpr int64_t kWidth = 520;
  ThreadPool pool(2);
  Gram gram;
  EXPECT_FALSE(gram.matrix(pool));
  std::vector<double> expected(kWidth * kWidth);
  for (const int64_t count : {3, 40, 0, 20, 20, 5}) {
    const Tensor rows = test::random(DType::kF32, {1, count, kWidth});
    for (const auto* x = rows.data<float>(); x != rows.data<float>() + rows.size(); x += kWidth) {
      for (int64_t i = 0; i < kWidth * kWidth; ++i) expected[i] += x[i / kWidth] * x[i % kWidth];
    }
    gram.add(rows, pool);
    EXPECT_LT(test::distance(gram.matrix(pool), Tensor::of({kWidth, kWidth}, expected)), 1e-5);
  }
}

TEST(Gram, CountsRowsThatWerePagedOut) {
  constexpr int64_t kWidth = 800;
  ThreadPool pool(2);
  Gram gram;
  // Row r is 2 in column r % 800, and 1 in the last.
  for (int64_t first = 0; first < kWidth + 300; first += 100) {
    const Tensor rows = Tensor::zeros(DType::kF32, {100, kWidth});
    for (int64_t row = 0; row < 100; ++row) {
      rows.mutable_data<float>()[(row * kWidth) + ((first + row) % kWidth)] = 2;
      rows.mutable_data<float>()[(row * kWidth) + kWidth - 1] = 1;
    }
    gram.add(rows, pool);
  }
  std::vector<double> expected(kWidth * kWidth);
  for (int64_t i = 0; i < kWidth - 1; ++i) {
    const double rows = i < 300 ? 2 : 1;
    expected[i * (kWidth + 1)] = 4 * rows;
    expected[(i * kWidth) + kWidth - 1] = expected[((kWidth - 1) * kWidth) + i] = 2 * rows;
  }
  expected.back() = kWidth + 300;
  EXPECT_EQ(gram.matrix(pool).to_vector<double>(), expected);
}

}  // namespace
}  // namespace narrowcast::analysis
