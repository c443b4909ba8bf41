#include <bit>
#include <cmath>

#include "kernels/chain.h"
#include "kernels/convert.h"
#include "support.h"

namespace narrowcast::kernels {
namespace {

// Floats of every exponent and both signs, with zeros, subnormals, infinities and NaN.
Tensor all_kinds_of_float() {
  std::vector<float> values{0.0F, -0.0F, INFINITY, -INFINITY, NAN};
  for (uint32_t bits = 1; bits < 0x7f800000; bits += 20011) {
    values.push_back(std::bit_cast<float>(bits));
    values.push_back(-std::bit_cast<float>(bits));
  }
  return Tensor::of({std::ssize(values)}, values);
}

// The worst error of a function, relative to its value or, if that is more, to `floor`.
double worst_error(Unary function, double (*exact)(double), double floor = 1e-37) {
  const Tensor x = all_kinds_of_float();
  const std::array operands{&x};
  ThreadPool pool(1);
  const Tensor y = run_chain({{{function}}}, operands, pool);
  double worst = 0;
  for (int64_t i = 0; i < x.size(); ++i) {
    const double expected = exact(x.data<float>()[i]);
    const float got = y.data<float>()[i];
    if (got == static_cast<float>(expected) || (std::isnan(got) && std::isnan(expected))) continue;
    const double error = std::abs(got - expected) / std::max(std::abs(expected), floor);
    worst = std::isnan(error) ? INFINITY : std::max(worst, error);
  }
  return worst;
}

FOR_EACH_INSTRUCTION_SET(Elementwise);

TEST_P(Elementwise, FunctionsAreAccurateOverAllFloats) {
  EXPECT_LT(worst_error(Unary::kExp, std::exp), 3e-7);
  EXPECT_LT(worst_error(Unary::kLog, std::log), 5e-7);
  EXPECT_LT(worst_error(Unary::kErf, std::erf), 6e-7);
  EXPECT_LT(worst_error(Unary::kTanh, std::tanh), 5e-7);
  EXPECT_LT(
      worst_error(Unary::kSigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }, 1e-30), 5e-7);
  EXPECT_EQ(worst_error(Unary::kRound, std::nearbyint), 0);
  EXPECT_EQ(worst_error(Unary::kFloor, std::floor), 0);
}

TEST_P(Elementwise, ActivationsMatchTheirFormulas) {
  const auto gelu = [](double x) { return x / 2 * (1 + std::erf(x / M_SQRT2)); };
  const auto gelu_tanh = [](double x) {
    return x / 2 * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + (0.044715 * x * x * x))));
  };
  const auto silu = [](double x) { return x / (1 + std::exp(-x)); };
  const auto hard_swish = [](double x) { return x * std::clamp((x / 6) + 0.5, 0.0, 1.0); };
  EXPECT_LT(worst_error(Unary::kGeluErf, gelu, 1), 1e-6);
  EXPECT_LT(worst_error(Unary::kGeluTanh, gelu_tanh, 1), 1e-6);
  EXPECT_LT(worst_error(Unary::kSilu, silu, 1), 1e-6);
  EXPECT_LT(worst_error(Unary::kHardSwish, hard_swish, 1), 1e-6);
}

TEST_P(Elementwise, BoundedFunctionsStayWithinTheirBounds) {
  std::vector<float> values(200'000);
  for (size_t i = 0; i < values.size(); ++i) values[i] = -1e-4F * static_cast<float>(i);
  const Tensor x = Tensor::of({std::ssize(values)}, values);
  ThreadPool pool(1);
  const auto range_of = [&](Unary function) {
    return std::ranges::minmax(run_chain({{{function}}}, std::array{&x}, pool).to_vector<float>());
  };
  EXPECT_EQ(range_of(Unary::kErf).min, -1);
  EXPECT_EQ(range_of(Unary::kTanh).min, -1);
  for (const Unary gated : {Unary::kGeluErf, Unary::kGeluTanh, Unary::kSilu, Unary::kHardSwish}) {
    EXPECT_EQ(range_of(gated).max, 0);
  }
}

TEST_P(Elementwise, ConversionsAgreeWithTheFormats) {
  ThreadPool pool(2);
  const Tensor x = all_kinds_of_float();
  for (const DType half : {DType::kF16, DType::kBF16}) {
    const Tensor rounded = x.contiguous(half);
    EXPECT_EQ(test::distance(narrow(x, half, pool), rounded), 0) << name_of(half);
    EXPECT_EQ(test::distance(widen(rounded, pool), rounded), 0) << name_of(half);
  }
  const Quantization map{0.3F, 101};
  std::vector<int64_t> codes;
  for (const float value : x.to_vector<float>()) codes.push_back(map.encode(value, 0, 255));
  const Tensor got = Tensor::empty(DType::kU8, x.shape());
  quantize(map, x.data<float>(), got.mutable_data<uint8_t>(), x.size());
  EXPECT_EQ(got.to_vector<int64_t>(), codes);
}

}  // namespace
}  // namespace narrowcast::kernels
