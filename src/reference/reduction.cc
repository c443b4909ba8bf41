#include "ops/reduction.h"

#include <limits>
#include <numeric>

#include "base/errors.h"
#include "base/poller.h"
#include "ops/registry.h"
#include "reference/families.h"
#include "reference/scalar.h"
#include "tensor/reader.h"
#include "tensor/views.h"

namespace narrowcast::reference {
namespace {

// Applies `reduce` to the elements that make each result, gathered side by side.
template <class Reduce>
void reduce_rows(const Call& call, DType dtype, const Reduce& reduce) {
  const Tensor& x = call.input(0);
  const Dims axes = ops::reduced_axes(call.query());
  Dims kept;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (!axes.contains(axis)) kept.push_back(axis);
  }
  const int64_t length = permuted(x.shape(), axes).elements();
  visit_wide(x.dtype(), [&]<class T>() {
    const Tensor rows = permuted(x, kept + axes).contiguous(kDTypeOf<T>);
    using Result = decltype(reduce(std::span<const T>()));
    const Tensor result = Tensor::empty(kDTypeOf<Result>, ops::result_shape(call.query()));
    constexpr int64_t kElementsInTask = 8192;
    const int64_t grain = 1 + (kElementsInTask / (1 + length));
    call.pool.run_ranges(result.size(), grain, static_cast<double>(1 + length),
                         [&](int64_t begin, int64_t end) {
                           for (int64_t i = begin; i < end; ++i)
                             result.mutable_data<Result>()[i] =
                                 reduce(std::span(rows.data<T>() + (i * length), length));
                         });
    call.outputs[0] = result.contiguous(dtype);
  });
}

constexpr auto kSum = []<class T>(std::span<const T> row) {
  return std::accumulate(row.begin(), row.end(), T{0}, kAdd);
};

void sum(const Call& call) { reduce_rows(call, call.input(0).dtype(), kSum); }

void mean(const Call& call) {
  reduce_rows(call, call.input(0).dtype(), []<class T>(std::span<const T> row) {
    if (std::is_integral_v<T> && row.empty()) fail("the mean of no integers is undefined");
    return kSum(row) / static_cast<T>(row.size());
  });
}

void product(const Call& call) {
  reduce_rows(call, call.input(0).dtype(), []<class T>(std::span<const T> row) {
    return std::accumulate(row.begin(), row.end(), T{1}, kMultiply);
  });
}

template <auto Choose, int Sign>
void extreme(const Call& call) {
  const DType dtype = call.input(0).dtype();
  // The result of an empty reduction: an infinity, which saturates to an integer type's limit.
  const double far = -Sign * std::numeric_limits<double>::infinity();
  const Tensor of_none =
      Tensor::scalar(dtype == DType::kBool && far < 0 ? 0 : far).contiguous(dtype);
  reduce_rows(call, dtype, [&]<class T>(std::span<const T> row) {
    return row.empty() ? scalar_of<T>(of_none)
                       : std::accumulate(row.begin(), row.end(), row[0], Choose);
  });
}

template <class Better>
void find_index(const Call& call) {
  const bool last = call.attributes().flag("select_last_index");
  reduce_rows(call, DType::kI64, [last]<class T>(std::span<const T> row) {
    if (row.empty()) fail("the axis is empty");
    int64_t best = 0;
    for (int64_t i = 1; i < std::ssize(row); ++i) {
      if (Better{}(row[i], row[best]) || (last && row[i] == row[best])) best = i;
    }
    return best;
  });
}

template <auto Combine, int Start>
void cumulative(const Call& call) {
  const Tensor& x = call.input(0);
  const int64_t axis = resolve_axis(scalar_of<int64_t>(call.input(1)), x.rank());
  const Dims order = axis_last(x.rank(), axis);
  const int64_t length = x.shape()[axis];
  const bool exclusive = call.attributes().flag("exclusive");
  const bool reverse = call.attributes().flag("reverse");
  visit_wide(x.dtype(), [&]<class T>() {
    const Tensor rows = permuted(x, order).contiguous(kDTypeOf<T>).clone();
    Poller poller;
    for (int64_t start = 0; start < rows.size(); start += length) {
      poller.advance(length);
      T total = Start;
      for (int64_t i = 0; i < length; ++i) {
        T& element = rows.mutable_data<T>()[start + (reverse ? length - 1 - i : i)];
        const T before = std::exchange(total, Combine(total, element));
        element = exclusive ? before : total;
      }
    }
    call.outputs[0] = permuted(rows.contiguous(x.dtype()), inverse_permutation(order));
  });
}

constexpr Entry kReductionKernels[] = {
    {Op::ReduceSum, sum},
    {Op::ReduceMean, mean},
    {Op::ReduceProd, product},
    {Op::ReduceMax, extreme<kMaximum, 1>},
    {Op::ReduceMin, extreme<kMinimum, -1>},
    {Op::ArgMax, find_index<std::greater<>>},
    {Op::ArgMin, find_index<std::less<>>},
    {Op::CumSum, cumulative<kAdd, 0>},
    {Op::CumProd, cumulative<kMultiply, 1>},
};

}  // namespace

std::span<const Entry> reduction_kernels() { return kReductionKernels; }

}  // namespace narrowcast::reference
