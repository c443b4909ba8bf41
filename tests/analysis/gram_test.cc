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

}  // namespace
}  // namespace narrowcast::analysis
