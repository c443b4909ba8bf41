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

}  // namespace
}  // namespace narrowcast::analysis
