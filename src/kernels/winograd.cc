#include "kernels/winograd.h"

#include <atomic>

#include "base/arithmetic.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/winograd.cc"
#include <hwy/foreach_target.h>

#include "kernels/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {
namespace {

// The transforms evaluate at 0, 1, -1, 2, -2 and infinity. Each works in place on six values that
// lie `step` apart.
HWY_INLINE void spread(VF* d, int64_t step) {
  const VF four = splat(4);
  const VF even_at_one = hn::NegMulAdd(four, d[2 * step], d[4 * step]);
  const VF odd_at_one = hn::NegMulAdd(four, d[step], d[3 * step]);
  const VF even_at_two = hn::Sub(d[4 * step], d[2 * step]);
  const VF odd_at_two = hn::Sub(d[3 * step], d[step]);
  d[0] = hn::MulAdd(four, d[0], hn::Sub(even_at_one, d[2 * step]));
  d[5 * step] = hn::Sub(hn::NegMulAdd(four, odd_at_two, d[5 * step]), d[3 * step]);
  d[step] = hn::Add(even_at_one, odd_at_one);
  d[2 * step] = hn::Sub(even_at_one, odd_at_one);
  d[3 * step] = hn::MulAdd(splat(2), odd_at_two, even_at_two);
  d[4 * step] = hn::NegMulAdd(splat(2), odd_at_two, even_at_two);
}

// The four results replace the first four values.
HWY_INLINE void gather(VF* m, int64_t step) {
  const VF even_at_one = hn::Add(m[step], m[2 * step]);
  const VF odd_at_one = hn::Sub(m[step], m[2 * step]);
  const VF even_at_two = hn::Add(m[3 * step], m[4 * step]);
  const VF odd_at_two = hn::Sub(m[3 * step], m[4 * step]);
  m[0] = hn::Add(m[0], hn::Add(even_at_one, even_at_two));
  m[step] = hn::MulAdd(splat(2), odd_at_two, odd_at_one);
  m[2 * step] = hn::MulAdd(splat(4), even_at_two, even_at_one);
  m[3 * step] = hn::Add(hn::MulAdd(splat(8), odd_at_two, odd_at_one), m[5 * step]);
}

}  // namespace

void transform_patch(const float* patch, const int64_t* pixels, int64_t channels, float* to) {
  for_each_vector(channels, [=](int64_t c, auto lanes) HWY_ATTR {
    VF d[kWinogradPoints];
    for (int64_t row = 0; row < kWinogradPoints; row += kWinogradPatch) {
#pragma GCC unroll 6
      for (int64_t i = 0; i < kWinogradPatch; ++i)
        d[row + i] = load(patch + pixels[row + i] + c, lanes);
      spread(d + row, 1);
    }
    for (int64_t column = 0; column < kWinogradPatch; ++column) {
      spread(d + column, kWinogradPatch);
#pragma GCC unroll 6
      for (int64_t i = 0; i < kWinogradPoints; i += kWinogradPatch) {
        store(d[column + i], to + ((column + i) * channels) + c, lanes);
      }
    }
  });
}

// Finishes `rows` by `columns` pixels from `pixel` on, in an image `width` wide.
bool finish_tile(const float* products, int64_t channels, const Epilogue& epilogue, int64_t pixel,
                 int64_t width, int64_t rows, int64_t columns) {
  constexpr int64_t kWidth = Finisher::kMostColumns;
  HWY_ALIGN float sums[kWinogradTile * kWinogradTile * kWidth] = {};
  VF zero_if_finite = splat(0);
  for (int64_t first = 0; first < channels; first += kWidth) {
    const int64_t count = std::min(kWidth, channels - first);
    for_each_vector(count, [&](int64_t c, auto lanes) HWY_ATTR {
      VF m[kWinogradPoints];
      for (int64_t column = 0; column < kWinogradPatch; ++column) {
#pragma GCC unroll 6
        for (int64_t i = 0; i < kWinogradPoints; i += kWinogradPatch) {
          m[column + i] = load(products + ((column + i) * channels) + first + c, lanes);
        }
        gather(m + column, kWinogradPatch);
      }
      for (int64_t row = 0; row < kWinogradTile; ++row) {
        VF* results = m + (row * kWinogradPatch);
        gather(results, 1);
        const VF total = hn::Add(hn::Add(results[0], results[1]), hn::Add(results[2], results[3]));
        zero_if_finite = hn::MulAdd(total, splat(0), zero_if_finite);
#pragma GCC unroll 4
        for (int64_t i = 0; i < kWinogradTile; ++i) {
          store(results[i], sums + (((row * kWinogradTile) + i) * kWidth) + c);
        }
      }
    });
    const Finisher finisher(epilogue, first, count, nullptr, 0);
    for (int64_t row = 0; row < rows; ++row) {
      finisher.finish(sums + (row * kWinogradTile * kWidth), kWidth, pixel + (row * width),
                      columns);
    }
  }
  return hn::AllFalse(kF, hn::IsNaN(zero_if_finite));
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace narrowcast::kernels {

HWY_EXPORT(transform_patch);
HWY_EXPORT(finish_tile);

namespace {

// Three taps as a polynomial, at each point, scaled for the interpolation that follows.
std::array<double, kWinogradPatch> at_points(double a, double b, double c) {
  return {a / 4,
          (a + b + c) / -6,
          (a - b + c) / -6,
          (a + (2 * b) + (4 * c)) / 24,
          (a - (2 * b) + (4 * c)) / 24,
          c};
}

}  // namespace

PackedWeights winograd_weights(const Tensor& filters) {
  const Tensor dense = filters.contiguous();
  const int64_t count = filters.shape()[0] * filters.shape()[1];
  // The gap keeps the 36 streams of writes out of one another's cache sets.
  const int64_t stride = count + 16;
  const Tensor points = Tensor::empty(DType::kF32, {kWinogradPoints, stride});
  for (int64_t filter = 0; filter < count; ++filter) {
    const float* g = dense.data<float>() + (9 * filter);
    const std::array rows{at_points(g[0], g[1], g[2]), at_points(g[3], g[4], g[5]),
                          at_points(g[6], g[7], g[8])};
    for (int64_t x = 0; x < kWinogradPatch; ++x) {
      const auto column = at_points(rows[0][x], rows[1][x], rows[2][x]);
      for (int64_t y = 0; y < kWinogradPatch; ++y) {
        points.mutable_data<float>()[(((y * kWinogradPatch) + x) * stride) + filter] =
            static_cast<float>(column[y]);
      }
    }
  }
  const int64_t inputs = filters.shape()[1];
  return {
      points.view({kWinogradPoints, filters.shape()[0], 1, inputs}, {stride, inputs, inputs, 1}),
      Scheme::kFloat};
}

bool winograd_convolve(const Patches& patches, const Panels& weights, int64_t height, int64_t width,
                       const Epilogue& epilogue, ThreadPool& pool) {
  const int64_t inputs = weights.segment_length;
  const int64_t outputs = weights.columns;
  const int64_t across = divide_up(width, kWinogradTile);
  const int64_t down = divide_up(height, kWinogradTile);
  // A batch of tiles goes through all three stages while it is in the second-level cache. If there
  // are enough, each thread takes batches of its own; otherwise they share each stage.
  constexpr int64_t kBatch = 24;
  int64_t batches = divide_up(patches.rows, kBatch);
  // No batch is left with one tile, whose sums would be added in another order.
  if (batches > 1) batches = std::min(round_up(batches, pool.size()), patches.rows / 2);
  const Tensor spread =
      Tensor::empty(DType::kF32, {pool.size(), kBatch, (kWinogradPoints * inputs) + 16});
  const Tensor products =
      Tensor::empty(DType::kF32, {pool.size(), kBatch, (kWinogradPoints * outputs) + 16});
  std::atomic<bool> finite = true;
  pool.run(batches, kBatch * inputs * outputs / 4, [&](int64_t batch, int thread) {
    const int64_t first = patches.rows * batch / batches;
    const int64_t count = (patches.rows * (batch + 1) / batches) - first;
    float* before = spread.mutable_data<float>() + (thread * spread.strides()[0]);
    float* after = products.mutable_data<float>() + (thread * products.strides()[0]);
    pool.run(count, 4 * inputs, [&](int64_t i, int) {
      HWY_DYNAMIC_DISPATCH(transform_patch)
      (static_cast<const float*>(patches.data) + patches.row_offset(first + i),
       patches.segments.data(), inputs, before + (i * spread.strides()[1]));
    });
    multiply({.data = before, .rows = count, .row_stride = spread.strides()[1]}, weights,
             {.result = after, .result_stride = products.strides()[1]}, pool);
    pool.run(count, 4 * outputs, [&](int64_t i, int) {
      const int64_t image = (first + i) / across / down;
      const int64_t y = (first + i) / across % down * kWinogradTile;
      const int64_t x = (first + i) % across * kWinogradTile;
      if (!HWY_DYNAMIC_DISPATCH(finish_tile)(after + (i * products.strides()[1]), outputs, epilogue,
                                             (((image * height) + y) * width) + x, width,
                                             std::min(kWinogradTile, height - y),
                                             std::min(kWinogradTile, width - x))) {
        finite = false;
      }
    });
  });
  return finite;
}

}  // namespace narrowcast::kernels
#endif
