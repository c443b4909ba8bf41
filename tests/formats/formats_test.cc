#include <cmath>

#include "formats/codec.h"
#include "formats/elements.h"
#include "support.h"

namespace narrowcast {
namespace {

// The value of a positive code, from IEEE 754's definition. Infinity's code gives the next power
// of two, which is where rounding places it.
double defined_value(int code, int fraction_bits) {
  const int bias = (1 << (14 - fraction_bits)) - 1;
  const int exponent = code >> fraction_bits;
  const int fraction = code % (1 << fraction_bits);
  const int significand = exponent == 0 ? fraction : fraction + (1 << fraction_bits);
  return std::ldexp(significand, std::max(exponent, 1) - bias - fraction_bits);
}

template <class T>
void check_every_code(int fraction_bits) {
  const int infinity = 0x8000 - (1 << fraction_bits);
  for (int code = 0; code < infinity; ++code) {
    const double value = defined_value(code, fraction_bits);
    const double tie = (value + defined_value(code + 1, fraction_bits)) / 2;
    ASSERT_EQ(static_cast<double>(T::from_bits(code)), value);
    ASSERT_EQ(static_cast<double>(T::from_bits(code | 0x8000)), -value);
    ASSERT_EQ(T(value).bits(), code);
    ASSERT_EQ(T(-value).bits(), code | 0x8000);
    // One step of a double from the tie: rounding through float would land on the tie itself.
    ASSERT_EQ(T(std::nextafter(tie, 0)).bits(), code);
    ASSERT_EQ(T(std::nextafter(tie, INFINITY)).bits(), code + 1);
    ASSERT_EQ(T(tie).bits(), code + (code % 2));
  }
  EXPECT_EQ(static_cast<double>(T(1e300)), INFINITY);
  EXPECT_EQ(static_cast<double>(T(-INFINITY)), -INFINITY);
  EXPECT_TRUE(std::isnan(static_cast<double>(T(NAN))));
}

TEST(Half, Float16RoundsToNearestEven) { check_every_code<Float16>(10); }

TEST(Half, BFloat16RoundsToNearestEven) { check_every_code<BFloat16>(7); }

TEST(Float8, RoundsToNearestEvenAndSaturates) {
  const auto rounded = [](double value) { return static_cast<double>(Float8(value)); };
  const auto value_of = [](int code) {
    return code < 8 ? std::ldexp(code, -9) : std::ldexp(8 + (code % 8), (code / 8) - 10);
  };
  for (int code = 0; code < 126; ++code) {
    const double tie = (value_of(code) + value_of(code + 1)) / 2;
    ASSERT_EQ(std::bit_cast<uint8_t>(Float8(-value_of(code))), code | 0x80);
    ASSERT_EQ(rounded(std::nextafter(tie, 0)), value_of(code));
    ASSERT_EQ(rounded(tie), value_of(code + (code % 2)));
  }
  EXPECT_EQ(rounded(-INFINITY), -448);
  EXPECT_TRUE(std::isnan(rounded(NAN)));
}

TEST(Elements, FloatsSaturateAndIntegersWrap) {
  EXPECT_EQ(convert_element<int32_t>(-2.9), -2);
  EXPECT_EQ(convert_element<int32_t>(1e20F), INT32_MAX);
  EXPECT_EQ(convert_element<int64_t>(-1e30), INT64_MIN);
  EXPECT_EQ(convert_element<uint8_t>(-5.0), 0);
  EXPECT_EQ(convert_element<int32_t>(NAN), 0);
  EXPECT_EQ(convert_element<int8_t>(200), -56);
  EXPECT_EQ(limits_of(DType::kF16).highest, 65504);
}

TEST(Quantization, TiesGoToEvenBeforeTheZeroPointIsAdded) {
  const Quantization map{2, 1};
  EXPECT_EQ(map.encode(1, -128, 127), 1);
  EXPECT_EQ(map.encode(3, -128, 127), 3);
  EXPECT_EQ(map.encode(5, -128, 127), 3);
  EXPECT_EQ(map.encode(1000, -128, 127), 127);
  EXPECT_EQ(map.encode(-1000, -128, 127), -128);
}

// The examples in ONNX's description of DynamicQuantizeLinear.
TEST(Quantization, CoversTheRangeAndZero) {
  EXPECT_EQ(Codec(kDynamicUint8).map_for(-3, 2), (Quantization{5.0F / 255, 153}));
  EXPECT_EQ(Codec(kDynamicUint8).map_for(-4, -1), (Quantization{4.0F / 255, 255}));
  EXPECT_EQ(Codec(kDynamicUint8).map_for(1, 4), (Quantization{4.0F / 255, 0}));
}

}  // namespace
}  // namespace narrowcast
