#include "kernels/gemm_f64.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "tensor/views.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm_f64.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<double> kD;
constexpr int64_t kDoubles = hn::MaxLanes(kD);
constexpr int kVectors = 3;
constexpr int64_t kWidth = kVectors * kDoubles;

struct GemmSize {
  int64_t columns;
  int64_t depth;
};

// Widens `depth` rows of `width` columns of `b`, from `from` on.
template <class T>
void pack_strip(const T* from, const Tensor& b, int64_t depth, int64_t width,
                double* HWY_RESTRICT strip) {
  const int64_t down = b.strides()[0];
  const int64_t across = b.strides()[1];
  if (across == 1 && width == kWidth) {
    for (int64_t k = 0; k < depth; ++k, from += down, strip += kWidth) {
      for (int64_t column = 0; column < kWidth; ++column) strip[column] = from[column];
    }
    return;
  }
  if (width < kWidth) std::fill_n(strip, depth * kWidth, 0);
  for (int64_t column = 0; column < width; ++column, from += across) {
    for (int64_t k = 0; k < depth; ++k) strip[(k * kWidth) + column] = from[k * down];
  }
}

// Adds a's `Rows` rows times a packed strip to c's first `width` columns.
template <int Rows>
void add_tile(const double* a, const double* strip, double* c, int64_t depth, int64_t width,
              GemmSize size) {
  hn::Vec<decltype(kD)> sums[Rows * kVectors];
#pragma GCC unroll 32
  for (auto& sum : sums) sum = hn::Zero(kD);
  for (int64_t k = 0; k < depth; ++k) {
#pragma GCC unroll 32
    for (int i = 0; i < Rows * kVectors; ++i) {
      sums[i] = hn::MulAdd(hn::Set(kD, a[(i / kVectors * size.depth) + k]),
                           hn::Load(kD, strip + (k * kWidth) + (i % kVectors * kDoubles)), sums[i]);
    }
  }
#pragma GCC unroll 32
  for (int i = 0; i < Rows * kVectors; ++i) {
    const int64_t column = i % kVectors * kDoubles;
    if (column >= width) continue;
    double* to = c + (i / kVectors * size.columns) + column;
    hn::StoreN(hn::Add(hn::LoadN(kD, to, width - column), sums[i]), kD, to, width - column);
  }
}

}  // namespace

int64_t strip_width() { return kWidth; }

// `rows` rows of `width` columns of c, which are b's from `column` on.
void multiply_strip(const double* a, const Tensor& b, int64_t column, double* c, int64_t rows,
                    int64_t width, Into into) {
  const GemmSize size{b.shape()[1], b.shape()[0]};
  constexpr int64_t kDepth = 128;
  constexpr int kRows = HWY_REGISTERS >= 32 ? 6 : 4;
  HWY_ALIGN double strip[kDepth * kWidth];
  for (int64_t row = 0; row < rows && into == Into::kReplace; ++row) {
    std::fill_n(c + (row * size.columns), width, 0);
  }
  for (int64_t first = 0; first < size.depth; first += kDepth) {
    const int64_t depth = std::min(kDepth, size.depth - first);
    const int64_t offset = (first * b.strides()[0]) + (column * b.strides()[1]);
    if (b.dtype() == DType::kF64) {
      pack_strip(b.data<double>() + offset, b, depth, width, strip);
    } else if (b.dtype() == DType::kF32) {
      pack_strip(b.data<float>() + offset, b, depth, width, strip);
    } else {
      pack_strip(b.data<int32_t>() + offset, b, depth, width, strip);
    }
    for (int64_t row = 0; row < rows;) {
      const bool whole = rows - row >= kRows;
      (whole ? add_tile<kRows> : add_tile<1>)(a + (row * size.depth) + first, strip,
                                              c + (row * size.columns), depth, width, size);
      row += whole ? kRows : 1;
    }
  }
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace narrowcast::kernels {

HWY_EXPORT(strip_width);
HWY_EXPORT(multiply_strip);

void gemm_f64(const double* a, const Tensor& b, double* c, int64_t rows, ThreadPool& pool,
              Into into) {
  constexpr int64_t kBlockRows = 144;
  const DType wide = size_of(b.dtype()) < 4 ? DType::kF32 : DType::kF64;
  const bool readable = b.dtype() == DType::kF32 || b.dtype() == DType::kI32 || b.dtype() == wide;
  const Dims order = memory_order(b);
  const Tensor right = readable ? b : permuted(permuted(b, order).contiguous(wide), order);
  const int64_t depth = b.shape()[0];
  const int64_t columns = b.shape()[1];
  const int64_t width = HWY_DYNAMIC_DISPATCH(strip_width)();
  const int64_t strips = divide_up(columns, width);
  const int64_t cost = std::min(rows, kBlockRows) * width * depth / 16;
  pool.run(divide_up(rows, kBlockRows) * strips, cost, [&](int64_t task, int) {
    const int64_t row = task / strips * kBlockRows;
    const int64_t column = task % strips * width;
    HWY_DYNAMIC_DISPATCH(multiply_strip)
    (a + (row * depth), right, column, c + (row * columns) + column,
     std::min(kBlockRows, rows - row), std::min(width, columns - column), into);
  });
}

}  // namespace narrowcast::kernels
#endif
