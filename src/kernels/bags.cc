#include "kernels/bags.h"

#include "kernels/matrices.h"
#include "tensor/index.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/bags.cc"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {
namespace {

template <class T>
void sum_rows(const T* table, std::span<const int64_t> offsets, int64_t length, int64_t columns,
              const Bags& bags, float* to) {
  // Rows lie anywhere in a large table, so they are asked for well before they are added.
  constexpr int64_t kRowsAhead = 16;
  const int64_t fetched = std::min<int64_t>(columns, 512 / sizeof(T));
  const VF zero = splat(static_cast<float>(-length * bags.map.zero_point));
  const VF scale = splat(bags.map.scale / static_cast<float>(bags.averages ? length : 1));
  for (int64_t first = 0, asked = 0; first < std::ssize(offsets); first += length, to += columns) {
    for (; asked < std::min(first + length + kRowsAhead, std::ssize(offsets)); ++asked) {
      for (int64_t i = 0; i < fetched; i += 64 / sizeof(T))
        __builtin_prefetch(table + offsets[asked] + i);
    }
    for_each_vector(columns, [&](int64_t i, auto lanes) HWY_ATTR {
      VF sum = zero;
      for (const int64_t offset : offsets.subspan(first, length))
        sum = hn::Add(sum, load_as_float(table + offset + i, lanes));
      store(hn::Mul(sum, scale), to + i, lanes);
    });
  }
}

}  // namespace

void run_bags(const Tensor& table, std::span<const int64_t> offsets, int64_t length,
              const Bags& bags, float* to) {
  if (table.dtype() == DType::kU8) {
    sum_rows(table.data<uint8_t>(), offsets, length, table.shape()[1], bags, to);
  } else {
    sum_rows(table.data<float>(), offsets, length, table.shape()[1], bags, to);
  }
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "kernels/dispatch.h"

namespace narrowcast::kernels {

HWY_EXPORT(run_bags);

Tensor sum_bags(const Tensor& table, const Tensor& indices, const Bags& bags, ThreadPool& pool) {
  constexpr int64_t kTaskRows = 2 * Bags::kMostRows;
  const Tensor rows = with_dense_rows(table);
  const Tensor dense = indices.contiguous(DType::kI64);
  Shape shape = indices.shape();
  const int64_t columns = table.shape()[1];
  const int64_t length = std::exchange(shape.back(), columns);
  Tensor result = Tensor::empty(DType::kF32, shape);
  const double cost = static_cast<double>(length) * (8 + (0.1 * static_cast<double>(columns)));
  pool.run_ranges(dense.size() / length, kTaskRows / length, cost, [&](int64_t begin, int64_t end) {
    int64_t offsets[kTaskRows];
    int64_t* const last = std::transform(
        dense.data<int64_t>() + (begin * length), dense.data<int64_t>() + (end * length), offsets,
        [&](int64_t index) { return resolve_index(index, rows.shape()[0]) * rows.strides()[0]; });
    NARROWCAST_DISPATCH(run_bags)
    (rows, {offsets, last}, length, bags, result.mutable_data<float>() + (begin * columns));
  });
  return result;
}

}  // namespace narrowcast::kernels
#endif
