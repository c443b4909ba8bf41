#include "kernels/gemm_f64.h"

#include <algorithm>

#include "base/arithmetic.h"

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

// `rows` rows of the first `width` columns of c.
void multiply_strip(const double* a, const double* b, double* c, int64_t rows, int64_t width,
                    GemmSize size, Into into) {
  constexpr int64_t kDepth = 128;
  constexpr int kRows = HWY_REGISTERS >= 32 ? 6 : 4;
  HWY_ALIGN double strip[kDepth * kWidth];
  for (int64_t row = 0; row < rows && into == Into::kReplace; ++row) {
    std::fill_n(c + (row * size.columns), width, 0);
  }
  for (int64_t first = 0; first < size.depth; first += kDepth) {
    const int64_t depth = std::min(kDepth, size.depth - first);
    for (int64_t k = 0; k < depth; ++k) {
      for (int64_t column = 0; column < kWidth; column += kDoubles) {
        const double* from = b + ((first + k) * size.columns) + column;
        hn::Store(column < width ? hn::LoadN(kD, from, width - column) : hn::Zero(kD), kD,
                  strip + (k * kWidth) + column);
      }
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

void gemm_f64(const double* a, const double* b, double* c, GemmSize size, ThreadPool& pool,
              Into into) {
  constexpr int64_t kBlockRows = 144;
  const int64_t width = HWY_DYNAMIC_DISPATCH(strip_width)();
  const int64_t strips = divide_up(size.columns, width);
  const int64_t cost = std::min(size.rows, kBlockRows) * width * size.depth / 16;
  pool.run(divide_up(size.rows, kBlockRows) * strips, cost, [&](int64_t task, int) {
    const int64_t row = task / strips * kBlockRows;
    const int64_t column = task % strips * width;
    HWY_DYNAMIC_DISPATCH(multiply_strip)
    (a + (row * size.depth), b + column, c + (row * size.columns) + column,
     std::min(kBlockRows, size.rows - row), std::min(width, size.columns - column), size, into);
  });
}

}  // namespace narrowcast::kernels
#endif
