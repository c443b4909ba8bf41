#include "kernels/moments.h"

#include "base/arithmetic.h"
#include "tensor/views.h"

#ifndef NARROWCAST_MOMENTS_ONCE
#define NARROWCAST_MOMENTS_ONCE
namespace narrowcast::kernels {

// Sums of the differences from a pivot, and of their squares. The pivot is the mean of some of the
// same elements, so little cancels when the variance is taken from them.
struct PivotedSums {
  double pivot = 0;
  double count = 0;
  double sum = 0;
  double squares = 0;

  void add(const PivotedSums& more) {
    if (count == 0) pivot = more.pivot;
    const double shift = more.pivot - pivot;
    squares += more.squares + (shift * ((2 * more.sum) + (more.count * shift)));
    sum += more.sum + (more.count * shift);
    count += more.count;
  }
  double mean() const { return pivot + (sum / count); }
  double variance() const { return std::max((squares - (sum * sum / count)) / count, 0.0); }
};

}  // namespace narrowcast::kernels
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/moments.cc"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {
namespace {

struct LaneSums {
  VF pivot;
  VF sum;
  VF squares;
};

// Of `count` vectors that lie `stride` apart, and stay in the cache between the two passes.
// `across` turns the lanes' totals into those that their pivots are taken from.
template <class Count, class Across>
HWY_INLINE LaneSums sum_vectors(const float* from, int64_t stride, int64_t count, Count lanes,
                                const Across& across) {
  constexpr int kChains = 4;
  const auto each = [=](const auto& take) HWY_ATTR __attribute__((always_inline)) {
    in_groups(count, [&]<int Vectors>(int64_t first) HWY_ATTR __attribute__((always_inline)) {
#pragma GCC unroll 4
      for (int i = 0; i < Vectors; ++i) take(i, load(from + ((first + i) * stride), lanes));
    });
  };
  const auto total = [](const VF* parts) HWY_ATTR __attribute__((always_inline)) {
    return hn::Add(hn::Add(parts[0], parts[1]), hn::Add(parts[2], parts[3]));
  };
  VF rough[kChains] = {splat(0), splat(0), splat(0), splat(0)};
  const VF share = splat(1 / static_cast<float>(count));
  each([&](int i, VF x) HWY_ATTR { rough[i] = hn::MulAdd(x, share, rough[i]); });
  const VF pivot = across(total(rough));
  VF sums[kChains] = {splat(0), splat(0), splat(0), splat(0)};
  VF squares[kChains] = {splat(0), splat(0), splat(0), splat(0)};
  each([&](int i, VF x) HWY_ATTR {
    const VF centred = hn::Sub(x, pivot);
    sums[i] = hn::Add(sums[i], centred);
    squares[i] = hn::MulAdd(centred, centred, squares[i]);
  });
  return {pivot, total(sums), total(squares)};
}

void add_run(const float* from, int64_t length, PivotedSums& sums) {
  constexpr int64_t kMostVectors = 128;
  while (length >= kLanes) {
    const int64_t count = std::min(kMostVectors, length / kLanes);
    const LaneSums block = sum_vectors(from, kLanes, count, Whole{}, [](VF means) HWY_ATTR {
      return hn::SumOfLanes(kF, hn::Mul(means, splat(1.0F / kLanes)));
    });
    sums.add({hn::GetLane(block.pivot), static_cast<double>(count * kLanes),
              hn::ReduceSum(kF, block.sum), hn::ReduceSum(kF, block.squares)});
    from += count * kLanes;
    length -= count * kLanes;
  }
  for (int64_t i = 0; i < length; ++i) sums.add({from[i], 1});
}

}  // namespace

// Adds each column of a dense matrix to its sums.
void add_columns(const float* from, int64_t rows, int64_t columns, PivotedSums* sums) {
  constexpr int64_t kMostRows = 64;
  if (columns == 1) return add_run(from, rows, *sums);
  for (; rows > 0; rows -= kMostRows, from += kMostRows * columns) {
    const int64_t count = std::min(kMostRows, rows);
    for_each_vector(columns, [&](int64_t column, auto lanes) HWY_ATTR {
      const LaneSums block = sum_vectors(from + column, columns, count, lanes,
                                         [](VF means) HWY_ATTR { return means; });
      float parts[3][kLanes];
      store(block.pivot, parts[0]);
      store(block.sum, parts[1]);
      store(block.squares, parts[2]);
      for (int64_t i = 0; i < lanes; ++i)
        sums[column + i].add({parts[0][i], static_cast<double>(count), parts[1][i], parts[2][i]});
    });
  }
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "kernels/dispatch.h"

namespace narrowcast::kernels {

HWY_EXPORT(add_columns);

std::array<Tensor, 2> moments(const Tensor& x, Moments plan, ThreadPool& pool) {
  constexpr int64_t kPartElements = 1 << 16;
  constexpr int64_t kFewestPartRows = 256;
  const int64_t kept = x.rank() - plan.axes;
  const Shape shape = x.shape().slice(0, kept) + Shape::filled(plan.axes, 1);
  std::array results{Tensor::empty(DType::kF32, shape), Tensor::empty(DType::kF32, shape)};
  if (results[0].size() == 0) return results;
  const bool has_columns = kept > 0 && x.strides()[kept - 1] == 1 && x.shape()[kept - 1] >= 8;
  const Tensor dense =
      dense_in_order(x, has_columns ? axis_last(x.rank(), kept - 1) : Dims::range(0, x.rank()));
  const int64_t columns = has_columns ? x.shape()[kept - 1] : 1;
  // A group's members are columns, or else they follow one another in its only column.
  const int64_t joined = has_columns ? plan.members : 1;
  const int64_t rows = x.shape().from(kept).elements() * (plan.members / joined);
  const int64_t groups = results[0].size() / plan.members;
  const int64_t matrices = groups * joined / columns;
  const int64_t part_rows = std::max(kFewestPartRows, kPartElements / columns);
  const int64_t parts = divide_up(rows, part_rows);
  std::vector<PivotedSums> sums(matrices * parts * columns);
  const int64_t elements = (std::min(rows, part_rows) * columns) + 1;
  pool.run_ranges(matrices * parts, kPartElements / 4 / elements,
                  0.1 * static_cast<double>(elements), [&](int64_t begin, int64_t end) {
                    for (int64_t task = begin; task < end; ++task) {
                      const int64_t first = task % parts * part_rows;
                      NARROWCAST_DISPATCH(add_columns)
                      (dense.data<float>() + (((task / parts * rows) + first) * columns),
                       std::min(part_rows, rows - first), columns, &sums[task * columns]);
                    }
                  });
  for (int64_t group = 0; group < groups; ++group) {
    PivotedSums all;
    for (int64_t i = group * joined; i < (group + 1) * joined; ++i) {
      for (int64_t part = 0; part < parts; ++part)
        all.add(sums[(((i / columns * parts) + part) * columns) + (i % columns)]);
    }
    for (size_t i = 0; const double value : {all.mean(), all.variance()}) {
      std::fill_n(results[i++].mutable_data<float>() + (group * plan.members), plan.members,
                  static_cast<float>(value));
    }
  }
  return results;
}

}  // namespace narrowcast::kernels
#endif
