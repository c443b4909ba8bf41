#include "kernels/grid_sample.h"

#include "base/arithmetic.h"
#include "tensor/views.h"

#ifndef NARROWCAST_GRID_SAMPLE_ONCE
#define NARROWCAST_GRID_SAMPLE_ONCE
namespace narrowcast::kernels {

// Some neighbouring points of one image's grid.
struct GridBlock {
  static constexpr int64_t kMostPoints = 512;

  GridSampling sampling;
  const float* image;
  int64_t channels;
  int64_t height;
  int64_t width;
  bool is_channels_last;
  const float* grid;
  int64_t points;
  float* result;
  // From one channel of the result to the next, unless channels come last.
  int64_t result_step;
};

}  // namespace narrowcast::kernels
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/grid_sample.cc"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {
namespace {

// The pixels on either side of each entry along one axis.
struct Neighbours {
  VI pixels[2];
  hn::Mask<Ints> is_inside[2];
  VF weights[2];
};

HWY_INLINE Neighbours find_neighbours(VF entries, int64_t size, GridSampling sampling) {
  const VF half = splat(static_cast<float>(sampling.aligns_corners ? size - 1 : size) / 2);
  const VF middle = splat(static_cast<float>(size - 1) / 2);
  const VF bounded = clamp(entries, splat(-8), splat(8));  // Beyond 3, all lie outside.
  const VF below = hn::Floor(hn::MulAdd(bounded, half, middle));
  // From the entry again, as the coordinate has lost the fraction's last digits.
  const VF fraction = clamp(hn::MulAdd(bounded, half, hn::Sub(middle, below)), splat(0), splat(1));
  // A NaN's weights are NaN, which any pixel passes on.
  const VI first = hn::ConvertTo(kI, hn::IfThenZeroElse(hn::IsNaN(below), below));
  const VI second = hn::Add(first, hn::Set(kI, 1));
  const VI last = hn::Set(kI, static_cast<int32_t>(size - 1));
  const VI low = hn::Clamp(first, hn::Zero(kI), last);
  const VI high = hn::Clamp(second, hn::Zero(kI), last);
  return {{low, high},
          {hn::Eq(low, sampling.repeats_border ? low : first),
           hn::Eq(high, sampling.repeats_border ? high : second)},
          {hn::Sub(splat(1), fraction), fraction}};
}

// The four pixels around each point, or -1 for those outside the image.
struct Corners {
  int32_t pixels[4][GridBlock::kMostPoints];
  float weights[4][GridBlock::kMostPoints];
};

HWY_INLINE void find_corners(const GridBlock& block, Corners& corners) {
  const VI width = hn::Set(kI, static_cast<int32_t>(block.width));
  for_each_vector(block.points, [&](int64_t i, int64_t lanes) HWY_ATTR {
    const float* pairs = block.grid + (2 * i);
    const VF first = load(pairs, std::min(2 * lanes, kLanes));
    const VF second = 2 * lanes > kLanes ? load(pairs + kLanes, (2 * lanes) - kLanes) : splat(0);
    const Neighbours x =
        find_neighbours(hn::ConcatEven(kF, second, first), block.width, block.sampling);
    const Neighbours y =
        find_neighbours(hn::ConcatOdd(kF, second, first), block.height, block.sampling);
#pragma GCC unroll 4
    for (int corner = 0; corner < 4; ++corner) {
      const int row = corner / 2;
      const int column = corner % 2;
      store(hn::IfThenElse(hn::And(y.is_inside[row], x.is_inside[column]),
                           hn::MulAdd(y.pixels[row], width, x.pixels[column]), hn::Set(kI, -1)),
            corners.pixels[corner] + i);
      store(hn::Mul(y.weights[row], x.weights[column]), corners.weights[corner] + i);
    }
  });
}

HWY_INLINE void mix_planes(const GridBlock& block, const Corners& corners) {
  for (int64_t channel = 0; channel < block.channels; ++channel) {
    const float* plane = block.image + (channel * block.height * block.width);
    float* to = block.result + (channel * block.result_step);
    for_each_vector(block.points, [&](int64_t i, auto lanes) HWY_ATTR {
      VF sum = splat(0);
#pragma GCC unroll 4
      for (int corner = 0; corner < 4; ++corner) {
        const VI pixels = load(corners.pixels[corner] + i);
        const auto is_inside = hn::RebindMask(kF, hn::Ge(pixels, hn::Zero(kI)));
        sum = hn::MulAdd(hn::MaskedGatherIndex(is_inside, kF, plane, hn::Max(pixels, hn::Zero(kI))),
                         load(corners.weights[corner] + i), sum);
      }
      store(sum, to + i, lanes);
    });
  }
}

HWY_INLINE void mix_channels(const GridBlock& block, const Corners& corners) {
  for (int64_t point = 0; point < block.points; ++point) {
    for_each_vector(block.channels, [&](int64_t i, auto lanes) HWY_ATTR {
      VF sum = splat(0);
#pragma GCC unroll 4
      for (int corner = 0; corner < 4; ++corner) {
        const int64_t pixel = corners.pixels[corner][point];
        const VF x = pixel < 0 ? splat(0) : load(block.image + (pixel * block.channels) + i, lanes);
        sum = hn::MulAdd(x, splat(corners.weights[corner][point]), sum);
      }
      store(sum, block.result + (point * block.channels) + i, lanes);
    });
  }
}

}  // namespace

void sample_block(const GridBlock& block) {
  Corners corners;
  find_corners(block, corners);
  if (block.is_channels_last) {
    mix_channels(block, corners);
  } else {
    mix_planes(block, corners);
  }
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "kernels/dispatch.h"

namespace narrowcast::kernels {

HWY_EXPORT(sample_block);

Tensor sample_bilinearly(const Tensor& x, const Tensor& grid, GridSampling sampling,
                         ThreadPool& pool) {
  const int64_t channels = x.shape()[1];
  const int64_t pixels = x.shape()[2] * x.shape()[3];
  const int64_t points = grid.shape()[1] * grid.shape()[2];
  // Gathers are slow, so a copy that puts many channels side by side soon pays.
  const bool is_channels_last = channels >= 8 && (x.strides()[1] == 1 || 4 * points >= pixels);
  const Dims order = is_channels_last ? Dims{0, 2, 3, 1} : Dims{0, 1, 2, 3};
  const Tensor images = dense_in_order(x, order);
  const Tensor pairs = grid.contiguous();
  const Shape shape = x.shape().slice(0, 2) + grid.shape().slice(1, 3);
  Tensor result = empty_in_order(DType::kF32, shape, order);
  if (points == 0) return result;

  const int64_t blocks = divide_up(points, GridBlock::kMostPoints);
  const int64_t cost = std::min(points, GridBlock::kMostPoints) * (2 + channels);
  const auto sample = NARROWCAST_DISPATCH(sample_block);
  pool.run_ranges(shape[0] * blocks, 8192 / cost, static_cast<double>(cost),
                  [&](int64_t begin, int64_t end) {
                    for (int64_t block = begin; block < end; ++block) {
                      const int64_t image = block / blocks;
                      const int64_t first = block % blocks * GridBlock::kMostPoints;
                      sample({.sampling = sampling,
                              .image = images.data<float>() + (image * channels * pixels),
                              .channels = channels,
                              .height = x.shape()[2],
                              .width = x.shape()[3],
                              .is_channels_last = is_channels_last,
                              .grid = pairs.data<float>() + (2 * ((image * points) + first)),
                              .points = std::min(points - first, GridBlock::kMostPoints),
                              .result = result.mutable_data<float>() + (image * channels * points) +
                                        (first * (is_channels_last ? channels : 1)),
                              .result_step = points});
                    }
                  });
  return result;
}

}  // namespace narrowcast::kernels
#endif
