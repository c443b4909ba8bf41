#include "analysis/error_meter.h"

#include <cmath>

#include "support.h"

namespace narrowcast::analysis {
namespace {

template <class T = double>
double error_of(const std::vector<T>& got, const std::vector<T>& reference) {
  ErrorMeter meter;
  meter.add(Tensor::of({std::ssize(got)}, got), Tensor::of({std::ssize(reference)}, reference));
  return meter.error();
}

TEST(ErrorMeter, FollowsTheDefinition) {
  EXPECT_DOUBLE_EQ(error_of({3, 5}, {3, 4}), 0.2);
  EXPECT_DOUBLE_EQ(error_of({3, 5, NAN, INFINITY}, {3, 4, NAN, INFINITY}), 0.2);
  EXPECT_EQ(error_of({3, INFINITY}, {3, 4}), INFINITY);
  EXPECT_EQ(error_of({3, INFINITY}, {3, -INFINITY}), INFINITY);
  EXPECT_EQ(error_of({3}, {3, 4}), INFINITY);
  EXPECT_DOUBLE_EQ(error_of({2, -2}, {0, 0}), 2);
  EXPECT_DOUBLE_EQ(error_of<int64_t>({1, 2, 3, 900}, {1, 2, 3, 4}), 0.25);
}

TEST(ErrorMeter, AnOffsetDoesNotHideErrorInALongRow) {
  const auto error_at_length = [](size_t length) {
    std::vector<double> got(length);
    std::vector<double> reference(length);
    for (size_t i = 0; i < length; ++i) {
      reference[i] = i % 2 == 0 ? 101 : 99;
      got[i] = i % 2 == 0 ? 101.5 : 98.5;
    }
    return error_of(got, reference);
  };
  EXPECT_NEAR(error_at_length(998), 0.005, 1e-6);
  EXPECT_DOUBLE_EQ(error_at_length(1000), 0.5);
}

TEST(ErrorMeter, TheMarginGrowsWhenOneSampleHoldsTheError) {
  ErrorMeter even;
  ErrorMeter uneven;
  for (int sample = 0; sample < 16; ++sample) {
    even.add(Tensor::scalar(1.125), Tensor::scalar(1.0));
    uneven.add(Tensor::scalar(sample == 0 ? 1.5 : 1.0), Tensor::scalar(1.0));
  }
  EXPECT_DOUBLE_EQ(even.error(), uneven.error());
  EXPECT_DOUBLE_EQ(even.error(2), even.error());
  EXPECT_GT(uneven.error(2), 2 * uneven.error());
}

}  // namespace
}  // namespace narrowcast::analysis
