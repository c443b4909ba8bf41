#include "quantize/short_sums.h"

#include "kernels/panels.h"
#include "support.h"
#include "tensor/views.h"

namespace narrowcast::quantize {
namespace {

bool kernel_finds_them_short(const Tensor& codes, int64_t taps) {
  const int64_t channels = codes.shape()[0];
  const Tensor filters = reshaped(codes, {1, channels, codes.shape()[1] / taps, taps});
  return kernels::PackedWeights(permuted(filters, {0, 1, 3, 2}), kStaticUint8)
      .panels()
      .has_short_sums;
}

TEST(ShortSums, AreWhatTheKernelLooksFor) {
  for (const int64_t taps : {1, 9}) {
    const Tensor codes = test::random(DType::kI8, {20, 32 * taps}, -64, 64);
    ASSERT_FALSE(kernel_finds_them_short(codes, taps));
    shorten_sums(codes, taps);
    EXPECT_TRUE(kernel_finds_them_short(codes, taps));
  }
}

TEST(ShortSums, NeedAScaleOnlyForWeightsOfOneSignThatShareASum) {
  const std::vector<float> weights{127, 127, 0, 0, 127, 127, 0, 0, 127, -127, 127, 0, 0, 0, 0, 0};
  EXPECT_THAT(scales_for_short_sums(Tensor::of({2, 8}, weights), 1), testing::ElementsAre(4, 1));
}

}  // namespace
}  // namespace narrowcast::quantize
