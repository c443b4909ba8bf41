#include "formats/codec.h"

#include <cmath>

#include "support.h"

namespace narrowcast {
namespace {

TEST(Codec, HasTheCodesOfItsEncoding) {
  const auto ends = [](const Encoding& encoding) {
    const Codec codec(encoding);
    return std::tuple(codec.round(-1e6), codec.round(1e6), codec.zero_point());
  };
  EXPECT_EQ(ends(per_channel(DType::kI8, 8)), std::tuple(-127, 127, 0));
  EXPECT_EQ(ends(per_channel(DType::kI8, 7)), std::tuple(-64, 64, 0));
  EXPECT_EQ(ends(per_channel(DType::kU8, 8)), std::tuple(-127, 127, 128));
  EXPECT_EQ(ends(per_channel(DType::kI16, 16)), std::tuple(-32767, 32767, 0));
  EXPECT_EQ(ends(per_block(DType::kI4, 4, 32)), std::tuple(-8, 7, 0));
  EXPECT_EQ(ends(per_channel(DType::kF8, 8)), std::tuple(-448, 448, 0));
}

TEST(Codec, RoundsTiesToEven) {
  EXPECT_EQ(Codec(per_channel(DType::kI8, 8)).round(2.5), 2);
  EXPECT_EQ(Codec(per_channel(DType::kF8, 8)).round(19), 20);  // Its steps are 2 from 16 to 32.
}

TEST(Codec, GivesActivationsThatAreNotFiniteNoSymmetricScale) {
  const Codec codec({DType::kI8, 8, Granularity::kTensor});
  EXPECT_FLOAT_EQ(codec.map_for(std::array{1.0F, -254.0F}).scale, 2);
  EXPECT_GT(codec.map_for(std::array{0.0F}).scale, 0);
  EXPECT_TRUE(std::isnan(codec.map_for(std::array{1.0F, INFINITY}).scale));
}

TEST(Encoding, CountsABlocksScaleInItsSize) {
  EXPECT_EQ(per_block(DType::kI4, 4, 32).bytes(), 0.625);
  EXPECT_EQ(per_channel(DType::kI8, 7).bytes(), 1);
  EXPECT_EQ(half_floats(DType::kBF16).bytes(), 2);
}

TEST(Encoding, SevenBitsHoldCodesUpToSixtyFour) {
  std::vector<int8_t> codes(10'000, -64);
  codes.back() = 64;
  EXPECT_EQ(bits_needed(codes), 7);
  for (const int8_t beyond : {65, -65, 127, -128}) {
    codes.back() = beyond;
    EXPECT_EQ(bits_needed(codes), 8);
  }
}

}  // namespace
}  // namespace narrowcast
