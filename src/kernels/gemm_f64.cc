#include "kernels/gemm_f64.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "tensor/reader.h"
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
template <class T>
constexpr int64_t kLanesOf = hn::MaxLanes(hn::ScalableTag<T>());
template <class T>
constexpr int64_t kWidth = kVectors * kLanesOf<T>;

struct RowStrides {
  int64_t a;
  int64_t c;
};

// Converts `depth` rows of `width` columns of `b`, from `from` on.
template <class From, class T>
void pack_strip(const From* from, const Tensor& b, int64_t depth, int64_t width,
                T* HWY_RESTRICT strip) {
  const int64_t down = b.strides()[0];
  const int64_t across = b.strides()[1];
  if (across == 1 && width == kWidth<T>) {
    for (int64_t k = 0; k < depth; ++k, from += down, strip += kWidth<T>) {
      // The rows lie too far apart for the processor to foresee the next strip.
      for (int64_t ahead = 0; ahead < kWidth<T>; ahead += 64 / sizeof(From))
        __builtin_prefetch(from + (2 * kWidth<T>)-1 - ahead, 0, 2);
      for (int64_t column = 0; column < kWidth<T>; ++column)
        strip[column] = static_cast<T>(from[column]);
    }
    return;
  }
  if (width < kWidth<T>) std::fill_n(strip, depth * kWidth<T>, 0);
  for (int64_t column = 0; column < width; ++column, from += across) {
    for (int64_t k = 0; k < depth; ++k)
      strip[(k * kWidth<T>)+column] = static_cast<T>(from[k * down]);
  }
}

HWY_INLINE void add_lanes(hn::Vec<decltype(kD)> sums, double* to, int64_t count) {
  if (count >= kDoubles) {
    hn::StoreU(hn::Add(hn::LoadU(kD, to), sums), kD, to);
  } else if (count > 0) {
    hn::StoreN(hn::Add(hn::LoadN(kD, to, count), sums), kD, to, count);
  }
}

// Adds a's `Rows` rows times a packed strip to c's first `width` columns.
template <int Rows, class T>
HWY_NOINLINE void add_tile(const T* a, const T* strip, double* c, int64_t depth, int64_t width,
                           RowStrides strides) {
  constexpr hn::ScalableTag<T> kT;
  hn::Vec<decltype(kT)> sums[Rows * kVectors];
#pragma GCC unroll 32
  for (auto& sum : sums) sum = hn::Zero(kT);
  for (int64_t k = 0; k < depth; ++k) {
#pragma GCC unroll 32
    for (int i = 0; i < Rows * kVectors; ++i) {
      sums[i] =
          hn::MulAdd(hn::Set(kT, a[(i / kVectors * strides.a) + k]),
                     hn::Load(kT, strip + (k * kWidth<T>)+(i % kVectors * kLanesOf<T>)), sums[i]);
    }
  }
#pragma GCC unroll 32
  for (int i = 0; i < Rows * kVectors; ++i) {
    const int64_t column = i % kVectors * kLanesOf<T>;
    double* to = c + (i / kVectors * strides.c) + column;
    if constexpr (std::is_same_v<T, double>) {
      add_lanes(sums[i], to, width - column);
    } else {
      add_lanes(hn::PromoteLowerTo(kD, sums[i]), to, width - column);
      add_lanes(hn::PromoteUpperTo(kD, sums[i]), to + kDoubles, width - column - kDoubles);
    }
  }
}

// A run of a's columns meets all the strips while it is in the cache.
template <class T>
void add_block_in(const Tensor& a, const Tensor& b, double* c, int64_t c_stride) {
  constexpr int64_t kDepth = std::is_same_v<T, double> ? 128 : kLongestSingleSum;
  constexpr int kRows = HWY_REGISTERS >= 32 ? 6 : 4;
  const RowStrides strides{a.strides()[0], c_stride};
  const int64_t rows = a.shape()[0];
  HWY_ALIGN T strip[kDepth * kWidth<T>];
  for (int64_t first = 0; first < b.shape()[0]; first += kDepth) {
    const int64_t depth = std::min(kDepth, b.shape()[0] - first);
    for (int64_t column = 0; column < b.shape()[1]; column += kWidth<T>) {
      const int64_t width = std::min(kWidth<T>, b.shape()[1] - column);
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
        (whole ? add_tile<kRows, T> : add_tile<1, T>)(a.data<T>() + (row * strides.a) + first,
                                                      strip, c + (row * strides.c) + column, depth,
                                                      width, strides);
        row += whole ? kRows : 1;
      }
    }
  }
}

}  // namespace

int64_t strip_width(DType dtype) { return dtype == DType::kF64 ? kWidth<double> : kWidth<float>; }

// c += a * b, multiplied in a's type.
void add_block(const Tensor& a, const Tensor& b, double* c, int64_t c_stride) {
  (a.dtype() == DType::kF64 ? add_block_in<double> : add_block_in<float>)(a, b, c, c_stride);
}

double peak_of_run(const double* x, int64_t count) {
  auto peak = hn::Zero(kD);
  int64_t i = 0;
  for (; i + kDoubles <= count; i += kDoubles) peak = hn::Max(peak, hn::Abs(hn::LoadU(kD, x + i)));
  return hn::ReduceMax(kD, hn::Max(peak, hn::Abs(hn::LoadN(kD, x + i, count - i))));
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "kernels/dispatch.h"

namespace narrowcast::kernels {

HWY_EXPORT(strip_width);
HWY_EXPORT(add_block);
HWY_EXPORT(peak_of_run);

namespace {

// Whether fp32 has room for the products of two such matrices.
bool is_moderate(const Tensor& matrix) {
  if (matrix.dtype() != DType::kF64) return true;
  const Tensor runs = permuted(matrix, memory_order(matrix));
  if (runs.strides()[1] != 1) return false;
  double peak = 0;
  for (int64_t run = 0; run < runs.shape()[0]; ++run) {
    peak = std::max(peak, NARROWCAST_DISPATCH(peak_of_run)(
                              runs.data<double>() + (run * runs.strides()[0]), runs.shape()[1]));
  }
  return peak > 0x1p-40 && peak < 0x1p40;
}

Tensor with_dense_rows_of(DType dtype, const Tensor& matrix, ThreadPool& pool) {
  if (matrix.strides()[1] != 1) return matrix.contiguous(dtype);
  if (matrix.dtype() == dtype) return matrix;
  Tensor dense = Tensor::empty(dtype, matrix.shape());
  const int64_t length = matrix.shape()[1];
  pool.run(matrix.shape()[0], length / 2, [&](int64_t row, int) {
    convert_elements(matrix.dtype(),
                     matrix.data() + (row * matrix.strides()[0] * size_of(matrix.dtype())), 1,
                     dtype, dense.mutable_data() + (row * length * size_of(dtype)), length);
  });
  return dense;
}

// Converting the operands must be paid for.
bool suits_single(const Tensor& a, const Tensor& b) {
  constexpr int64_t kShortestSide = 16;
  return std::min({a.shape()[0], b.shape()[0], b.shape()[1]}) >= kShortestSide && is_moderate(a) &&
         is_moderate(b);
}

}  // namespace

void gemm_f64(const Tensor& a, const Tensor& b, double* c, ThreadPool& pool, Into into,
              Precision precision) {
  constexpr int64_t kMostRows = 240;
  constexpr int64_t kWholeTiles = 12;
  constexpr int64_t kMostStrips = 8;
  const int64_t rows = a.shape()[0];
  const int64_t depth = b.shape()[0];
  const int64_t columns = b.shape()[1];
  if (rows == 0 || columns == 0) return;
  const DType work =
      precision == Precision::kSingle && suits_single(a, b) ? DType::kF32 : DType::kF64;
  const Tensor left = with_dense_rows_of(work, a, pool);
  const DType wide = size_of(b.dtype()) < 4 ? DType::kF32 : DType::kF64;
  const bool readable = b.dtype() == DType::kF32 || b.dtype() == DType::kI32 || b.dtype() == wide;
  const Dims order = memory_order(b);
  const Tensor right = readable ? b : permuted(permuted(b, order).contiguous(wide), order);

  // Each sum is made in one order, however the result is cut into blocks.
  const int64_t height = round_up(divide_up(rows, divide_up(rows, kMostRows)), kWholeTiles);
  const int64_t down = divide_up(rows, height);
  const int64_t strip = NARROWCAST_DISPATCH(strip_width)(work);
  const int64_t strips_in_task = down * divide_up(columns, strip) / (int64_t{4} * pool.size());
  const int64_t width = strip * std::clamp<int64_t>(strips_in_task, 1, kMostStrips);
  const int64_t across = divide_up(columns, width);
  pool.run(down * across, std::min(rows, height) * width * depth / 16, [&](int64_t task, int) {
    const int64_t row = task / across * height;
    const int64_t column = task % across * width;
    const Tensor some_rows = sliced(left, 0, row, std::min(height, rows - row));
    const Tensor some_columns = sliced(right, 1, column, std::min(width, columns - column));
    double* block = c + (row * columns) + column;
    for (int64_t i = 0; i < some_rows.shape()[0] && into == Into::kReplace; ++i)
      std::fill_n(block + (i * columns), some_columns.shape()[1], 0);
    NARROWCAST_DISPATCH(add_block)(some_rows, some_columns, block, columns);
  });
}

}  // namespace narrowcast::kernels
#endif
