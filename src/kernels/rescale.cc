#include "kernels/rescale.h"

#include "base/arithmetic.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/rescale.cc"
#include <hwy/foreach_target.h>

#include "kernels/rescale-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {

void rescale_rows(const Rescale& plan, const int32_t* from, std::byte* to, int64_t rows,
                  int64_t columns) {
  const int32_t mask = plan.mask;
  for (int64_t column = 0; column < columns; column += Rescaler::kMostColumns) {
    const auto read = [=](int64_t row, int64_t i, auto lanes) HWY_ATTR {
      return hn::And(load(from + (row * columns) + column + i, lanes), hn::Set(kI, mask));
    };
    const Rescaler rescaler(plan, column, std::min(Rescaler::kMostColumns, columns - column));
    rescaler.run(read, rows, to + (column * rescaler.element_size()), columns);
  }
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "kernels/dispatch.h"

namespace narrowcast::kernels {

HWY_EXPORT(rescale_rows);

Tensor rescale(const Tensor& x, const Rescale& plan, ThreadPool& pool) {
  constexpr int64_t kGrain = 4096;
  constexpr int64_t kUniformColumns = 64;
  const bool uniform = plan.addends.size() == 1 && plan.shifts.size() <= 1;
  const int64_t columns = uniform ? kUniformColumns : x.shape().back();
  const Tensor values = x.contiguous(DType::kI32);
  Tensor result = Tensor::empty(plan.dtype, x.shape());
  const auto run = [&](int64_t first, int64_t rows, int64_t width) {
    NARROWCAST_DISPATCH(rescale_rows)
    (plan, values.data<int32_t>() + first, result.mutable_data() + (first * size_of(plan.dtype)),
     rows, width);
  };
  const int64_t rows = x.size() / columns;
  const int64_t block = std::max<int64_t>(kGrain / columns, 8);
  pool.run(divide_up(rows, block), block * columns / 4, [&](int64_t task, int) {
    run(task * block * columns, std::min(block, rows - (task * block)), columns);
  });
  run(rows * columns, 1, x.size() % columns);
  return result;
}

}  // namespace narrowcast::kernels
#endif
