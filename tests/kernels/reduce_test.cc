#include "kernels/reduce.h"

#include <cmath>

#include "support.h"
#include "tensor/views.h"

namespace narrowcast::kernels {
namespace {

using Kind = Reduction::Kind;
using testing::DoubleNear;
using testing::Each;

// One element at a time, in fp64.
Tensor plain_sums(const Tensor& x, const Dims& axes, double power) {
  Shape shape = x.shape();
  for (const int64_t axis : axes) shape[axis] = 1;
  const Tensor sums = Tensor::zeros(DType::kF64, shape);
  const Dims strides = broadcast_to(sums, x.shape()).strides();
  Dims index = Dims::filled(x.rank(), 0);
  for (const double value : x.to_vector<double>()) {
    sums.mutable_data<double>()[offset_of(index, strides)] +=
        power == 0 ? value : std::pow(std::abs(value), power);
    advance(index, x.shape());
  }
  return sums;
}

FOR_EACH_INSTRUCTION_SET(Reduce);

TEST_P(Reduce, TakesAnyAxesOfAnyView) {
  ThreadPool pool(2);
  const Tensor whole = test::random(DType::kF32, {3, 9, 4, 37});
  const Tensor views[] = {whole,
                          permuted(whole, {2, 3, 0, 1}),
                          sliced(whole, 3, 2, 20),
                          sliced(whole, 3, 36, 12, -3),
                          sliced(whole, 1, 8, 9, -1),
                          broadcast_to(sliced(whole, 2, 0, 1), {3, 9, 5, 37})};
  for (const Tensor& x : views) {
    for (int mask = 0; mask < 16; ++mask) {
      Dims axes;
      for (int axis = 0; axis < 4; ++axis) {
        if ((mask >> axis) & 1) axes.push_back(axis);
      }
      for (const double power : {0.0, 1.0, 2.0, 2.5}) {
        EXPECT_LT(
            test::distance(reduce(x, axes, {.power = power}, pool), plain_sums(x, axes, power)),
            4e-4)
            << to_string(x.strides()) << " over " << to_string(axes) << " to the " << power;
      }
    }
  }
}

TEST_P(Reduce, LongSumsStayAccurate) {
  constexpr int64_t kLength = 1 << 21;
  ThreadPool pool(2);
  const Tensor tenths = test::random(DType::kF32, {2 * kLength}, 0.1, 0.1);
  const Tensor rows = reduce(tenths.view({2, kLength}, {kLength, 1}), {1}, {Kind::kMean}, pool);
  const Tensor columns = reduce(tenths.view({kLength, 2}, {2, 1}), {0}, {Kind::kMean}, pool);
  EXPECT_THAT(rows.to_vector<double>(), Each(DoubleNear(0.1, 1e-7)));
  EXPECT_THAT(columns.to_vector<double>(), Each(DoubleNear(0.1, 1e-7)));
}

TEST_P(Reduce, BitsDoNotDependOnTheThreads) {
  ThreadPool one(1);
  ThreadPool three(3);
  const Tensor x = test::random(DType::kF32, {1031, 523});
  for (const Dims& axes : {Dims{0}, Dims{1}, Dims{0, 1}}) {
    EXPECT_EQ(reduce(x, axes, {}, one), reduce(x, axes, {}, three));
  }
}

TEST_P(Reduce, ExtremesKeepNaNAndInfinity) {
  ThreadPool pool(1);
  const Tensor x = test::random(DType::kF32, {70, 1100});
  x.mutable_data<float>()[(3 * 1100) + 5] = NAN;
  x.mutable_data<float>()[(69 * 1100) + 1099] = -INFINITY;
  for (const Kind kind : {Kind::kMax, Kind::kMin}) {
    EXPECT_TRUE(std::isnan(reduce(x, {1}, {kind}, pool).data<float>()[3]));
    EXPECT_TRUE(std::isnan(reduce(x, {0}, {kind}, pool).data<float>()[5]));
  }
  EXPECT_EQ(reduce(x, {1}, {Kind::kMin}, pool).data<float>()[69], -INFINITY);
  EXPECT_EQ(reduce(x, {0}, {Kind::kMin}, pool).data<float>()[1099], -INFINITY);
}

TEST_P(Reduce, NoElementsGiveTheNeutralOne) {
  ThreadPool pool(1);
  const Tensor none = Tensor::empty(DType::kF32, {2, 0});
  EXPECT_THAT(reduce(none, {1}, {Kind::kSum}, pool).to_vector<float>(), Each(0));
  EXPECT_THAT(reduce(none, {1}, {Kind::kProduct}, pool).to_vector<float>(), Each(1));
  EXPECT_THAT(reduce(none, {1}, {Kind::kMax}, pool).to_vector<float>(), Each(-INFINITY));
  EXPECT_EQ(reduce(none, {0}, {}, pool).shape(), (Shape{1, 0}));
}

}  // namespace
}  // namespace narrowcast::kernels
