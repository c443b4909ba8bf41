#include "kernels/rotary.h"

#include "base/errors.h"
#include "kernels/axes.h"
#include "kernels/matrices.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/rotary.cc"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {

// `from` has a row of each of Rotary's operands, whose next rows lie `down` from those.
void rotate_rows(std::array<const float*, 5> from, std::array<int64_t, 5> down, int64_t rows,
                 int64_t middle, int64_t width, float* to) {
  for (; rows > 0; --rows, to += width) {
    const auto half = [&](const float* other, int64_t start, int64_t count, auto join) HWY_ATTR {
      for_each_vector(count, [&](int64_t i, auto lanes) HWY_ATTR {
        const int64_t at = start + i;
        store(join(hn::Mul(load(from[0] + at, lanes), load(from[1] + at, lanes)),
                   hn::Mul(load(other + i, lanes), load(from[4] + at, lanes))),
              to + at, lanes);
      });
    };
    half(from[2], 0, middle, [](VF a, VF b) HWY_ATTR { return hn::Sub(a, b); });
    half(from[3], middle, width - middle, [](VF a, VF b) HWY_ATTR { return hn::Add(a, b); });
#pragma GCC unroll 5
    for (size_t i = 0; i < from.size(); ++i) from[i] += down[i];
  }
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "kernels/dispatch.h"

namespace narrowcast::kernels {

HWY_EXPORT(rotate_rows);

Tensor rotate_halves(const Rotary& r, ThreadPool& pool) {
  Shape joined = r.second.shape();
  joined.back() = r.first.shape().back();
  if (joined != r.first.shape()) {
    fail("cannot concatenate {} and {}", to_string(r.second.shape()), to_string(r.first.shape()));
  }
  joined.back() += r.second.shape().back();
  const Shape shape = broadcast_shapes(broadcast_shapes(r.x.shape(), r.cosines.shape()),
                                       broadcast_shapes(joined, r.sines.shape()));
  const int64_t last = shape.size() - 1;
  if (shape.contains(0)) return Tensor::empty(DType::kF32, shape);
  const Dims order = memory_order(selected(broadcast_to(r.x, shape), last, 0));
  Tensor result = empty_in_order(DType::kF32, shape, order + Dims{last});

  const int64_t width = shape.back();
  const int64_t middle = r.second.shape().back() * (width / joined.back());
  const auto rows_from = [&](const Tensor& x, int64_t length) {
    const Tensor dense = with_dense_rows(broadcast_to(x, broadcast_shapes(x.shape(), {length})));
    return broadcast_to(dense, shape.slice(0, last) + Shape{length});
  };
  const std::array operands{rows_from(r.x, width), rows_from(r.cosines, width),
                            rows_from(r.second, middle), rows_from(r.first, width - middle),
                            rows_from(r.sines, width)};
  std::array<Dims, 5> strides;
  std::array<Dims*, 5> each{};
  for (size_t i = 0; i < each.size(); ++i)
    each[i] = &(strides[i] = permuted(operands[i].strides(), order));
  Shape rows = permuted(shape, order);
  merge_axes(rows, each, 1);

  const double cost = 0.2 * static_cast<double>(width);
  pool.run_ranges(rows.elements(), 4096 / width, cost, [&](int64_t begin, int64_t end) {
    for (int64_t count = 0; begin < end; begin += count) {
      count = std::min(end - begin, rows.back() - (begin % rows.back()));
      std::array<const float*, 5> from{};
      std::array<int64_t, 5> down{};
      for (size_t i = 0; i < from.size(); ++i) {
        from[i] = operands[i].data<float>() + offset_at(begin, rows, strides[i]);
        down[i] = strides[i].back();
      }
      NARROWCAST_DISPATCH(rotate_rows)
      (from, down, count, middle, width, result.mutable_data<float>() + (begin * width));
    }
  });
  return result;
}

}  // namespace narrowcast::kernels
#endif
