#include "kernels/reduce.h"

#include "base/arithmetic.h"
#include "tensor/views.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/reduce.cc"
#include <hwy/foreach_target.h>

#include "kernels/math-inl.h"
#include "kernels/sum-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {
namespace {

template <Binary Combine>
constexpr float kNeutral = Combine == Binary::kMaximum   ? -kInfinity
                           : Combine == Binary::kMinimum ? kInfinity
                                                         : 0;

template <Binary Combine>
float extreme_of(const float* from, int64_t length) {
  VF best = splat(kNeutral<Combine>);
  for_each_vector(length, [&](int64_t i, auto lanes) HWY_ATTR {
    best = evaluate<Combine>(best, or_filler(load(from + i, lanes), lanes, best));
  });
  if (!hn::AllFalse(kF, hn::IsNaN(best))) return std::numeric_limits<float>::quiet_NaN();
  return Combine == Binary::kMaximum ? hn::ReduceMax(kF, best) : hn::ReduceMin(kF, best);
}

// Combines `length` vectors that lie `stride` apart, in halves, which keeps a long sum accurate.
template <Binary Combine, class Count>
VF combine_column(const float* from, int64_t length, int64_t stride, Count lanes) {
  if (length > 64) {
    const int64_t half = length / 2;
    const VF rest = combine_column<Combine>(from + (half * stride), length - half, stride, lanes);
    return evaluate<Combine>(combine_column<Combine>(from, half, stride, lanes), rest);
  }
  VF even = splat(kNeutral<Combine>);
  VF odd = even;
  for (; length >= 2; length -= 2, from += 2 * stride) {
    even = evaluate<Combine>(even, load(from, lanes));
    odd = evaluate<Combine>(odd, load(from + stride, lanes));
  }
  if (length == 1) even = evaluate<Combine>(even, load(from, lanes));
  return evaluate<Combine>(even, odd);
}

}  // namespace

void reduce_rows(Reduction reduction, const float* from, float* to, int64_t rows, int64_t length) {
  const float divisor = reduction == Reduction::kMean ? static_cast<float>(length) : 1;
  for (; rows > 0; --rows, from += length) {
    *to++ = reduction == Reduction::kMax   ? extreme_of<Binary::kMaximum>(from, length)
            : reduction == Reduction::kMin ? extreme_of<Binary::kMinimum>(from, length)
                                           : sum_of(from, length) / divisor;
  }
}

void reduce_columns(Reduction reduction, const float* from, float* to, int64_t columns,
                    int64_t length, int64_t stride) {
  const VF divisor = splat(reduction == Reduction::kMean ? static_cast<float>(length) : 1);
  for_each_vector(columns, [=](int64_t i, auto lanes) HWY_ATTR {
    const VF result =
        reduction == Reduction::kMax
            ? combine_column<Binary::kMaximum>(from + i, length, stride, lanes)
        : reduction == Reduction::kMin
            ? combine_column<Binary::kMinimum>(from + i, length, stride, lanes)
            : hn::Div(combine_column<Binary::kAdd>(from + i, length, stride, lanes), divisor);
    store(result, to + i, lanes);
  });
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace narrowcast::kernels {

HWY_EXPORT(reduce_rows);
HWY_EXPORT(reduce_columns);

Tensor reduce(const Tensor& x, const Dims& axes, Reduction reduction, ThreadPool& pool) {
  // View x as [outer, reduced, inner]. That takes a copy only if, in memory, an axis that stays
  // lies between two that go.
  Dims outer_axes;
  Dims reduced_axes;
  Dims inner_axes;
  Shape shape = x.shape();
  for (const int64_t axis : memory_order(x)) {
    if (axes.contains(axis) && shape[axis] != 1) {
      reduced_axes.push_back(axis);
      outer_axes = outer_axes + std::exchange(inner_axes, {});
      shape[axis] = 1;
    } else {
      (reduced_axes.empty() ? outer_axes : inner_axes).push_back(axis);
    }
  }
  if (reduced_axes.empty()) return x;
  const Dims order = outer_axes + reduced_axes + inner_axes;
  const Tensor dense = dense_in_order(x, order);
  Tensor result = empty_in_order(DType::kF32, shape, order);
  const int64_t outer = permuted(x.shape(), outer_axes).elements();
  const int64_t length = permuted(x.shape(), reduced_axes).elements();
  const int64_t inner = permuted(x.shape(), inner_axes).elements();
  const auto* from = dense.data<float>();
  auto* to = result.mutable_data<float>();
  if (inner == 1) {
    pool.run_ranges(outer, 8192 / (length + 1), 0.1 * static_cast<double>(length),
                    [&](int64_t begin, int64_t end) {
                      HWY_DYNAMIC_DISPATCH(reduce_rows)
                      (reduction, from + (begin * length), to + begin, end - begin, length);
                    });
    return result;
  }
  constexpr int64_t kStrip = 64;
  const int64_t strips = divide_up(inner, kStrip);
  pool.run(outer * strips, length * kStrip / 10, [&](int64_t task, int) {
    const int64_t block = task / strips;
    const int64_t first = task % strips * kStrip;
    HWY_DYNAMIC_DISPATCH(reduce_columns)
    (reduction, from + (block * length * inner) + first, to + (block * inner) + first,
     std::min(kStrip, inner - first), length, inner);
  });
  return result;
}

}  // namespace narrowcast::kernels
#endif
