// Winograd's 4x4 tile from a 3x3 kernel, for uint8 images and int8 weights, with no rounding.
#if defined(NARROWCAST_WINOGRAD_INTEGERS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef NARROWCAST_WINOGRAD_INTEGERS_INL_H
#undef NARROWCAST_WINOGRAD_INTEGERS_INL_H
#else
#define NARROWCAST_WINOGRAD_INTEGERS_INL_H
#endif

#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {

/// Like TileTransform. Transformed inputs reach 100 * 255 and transformed weights 144 * 128, so
/// both fit 16 bits. The sums are 576 times the true ones and may wrap around, but modulo 2^32 they
/// still determine any true sum below 2^25.
struct IntegerTileTransform {
  static constexpr int kSide = 6;
  static constexpr int kPoints = kSide * kSide;

  static void spread(const void* const* pixels, int64_t count, float* to, int64_t stride) {
    constexpr hn::Repartition<int16_t, Floats> kShorts;
    constexpr hn::Rebind<uint8_t, decltype(kShorts)> kBytes;
    for (int64_t c = 0; c < count; c += 2 * kLanes) {
      hn::Vec<decltype(kShorts)> d[kPoints];
#pragma GCC unroll 6
      for (int row = 0; row < kPoints; row += kSide) {
#pragma GCC unroll 6
        for (int i = row; i < row + kSide; ++i) {
          d[i] =
              hn::PromoteTo(kShorts, hn::LoadU(kBytes, static_cast<const uint8_t*>(pixels[i]) + c));
        }
        spread_line(d + row, 1);
      }
#pragma GCC unroll 6
      for (int column = 0; column < kSide; ++column) {
        spread_line(d + column, kSide);
#pragma GCC unroll 6
        for (int i = column; i < kPoints; i += kSide)
          store(hn::BitCast(kF, d[i]), to + (i * stride) + (c / 2));
      }
    }
  }

  /// From cells of four weights to cells of two, for `steps` of the first in each tap.
  static void spread_taps(const int32_t* taps, int64_t steps, int64_t width, int32_t* to,
                          int64_t stride) {
    for (int64_t pair = 0; pair < 2 * steps; ++pair) {
      for (int64_t c = 0; c < width; c += kLanes) {
        VI g[2][kPoints];
        for (int half = 0; half < 2; ++half) {
          const int above = 24 - (16 * static_cast<int>(pair % 2)) - (8 * half);
          for (int row = 0; row < 3; ++row) {
            for (int i = 0; i < 3; ++i) {
              const VI cells = load(taps + (((((3 * row) + i) * steps) + (pair / 2)) * width) + c);
              g[half][(row * kSide) + i] = hn::ShiftRight<24>(hn::ShiftLeftSame(cells, above));
            }
            spread_line_of_taps(g[half] + (row * kSide), 1);
          }
          for (int column = 0; column < kSide; ++column)
            spread_line_of_taps(g[half] + column, kSide);
        }
        for (int i = 0; i < kPoints; ++i) {
          store(hn::OrAnd(hn::ShiftLeft<16>(g[1][i]), g[0][i], hn::Set(kI, 0xFFFF)),
                to + (i * stride) + (pair * width) + c);
        }
      }
    }
  }

  static bool gather(const float* products, int64_t stride, int64_t count, float* to) {
    constexpr int32_t kInverseOfNine = 0x38E38E39;  // Modulo 2^32.
    for (int64_t c = 0; c < count; c += kLanes) {
      VI m[kPoints];
#pragma GCC unroll 6
      for (int column = 0; column < kSide; ++column) {
#pragma GCC unroll 6
        for (int i = column; i < kPoints; i += kSide)
          m[i] = hn::BitCast(kI, load(products + (i * stride) + c));
        gather_line(m + column, kSide);
      }
#pragma GCC unroll 4
      for (int row = 0; row < 4; ++row) {
        gather_line(m + (row * kSide), 1);
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i) {
          const VI sum =
              hn::ShiftRight<6>(hn::Mul(m[(row * kSide) + i], hn::Set(kI, kInverseOfNine)));
          store(hn::BitCast(kF, sum), to + (((row * 4) + i) * count) + c);
        }
      }
    }
    return true;
  }

 private:
  template <class V>
  static HWY_INLINE void spread_line(V* d, int step) {
    const V even_at_one = hn::Sub(d[4 * step], hn::ShiftLeft<2>(d[2 * step]));
    const V odd_at_one = hn::Sub(d[3 * step], hn::ShiftLeft<2>(d[step]));
    const V even_at_two = hn::Sub(d[4 * step], d[2 * step]);
    const V odd = hn::Sub(d[3 * step], d[step]);
    const V odd_at_two = hn::Add(odd, odd);
    d[0] = hn::Add(hn::ShiftLeft<2>(d[0]), hn::Sub(even_at_one, d[2 * step]));
    d[5 * step] = hn::Sub(hn::Sub(d[5 * step], d[3 * step]), hn::Add(odd_at_two, odd_at_two));
    d[step] = hn::Add(even_at_one, odd_at_one);
    d[2 * step] = hn::Sub(even_at_one, odd_at_one);
    d[3 * step] = hn::Add(even_at_two, odd_at_two);
    d[4 * step] = hn::Sub(even_at_two, odd_at_two);
  }

  // 24 times the true values, but for the last, which would not fit and is only 6 times.
  static HWY_INLINE void spread_line_of_taps(VI* g, int step) {
    const VI middle = g[step];
    const VI even_at_one = hn::Add(g[0], g[2 * step]);
    const VI even_at_two = hn::Add(g[0], hn::ShiftLeft<2>(g[2 * step]));
    g[0] = hn::Mul(g[0], hn::Set(kI, 6));
    g[5 * step] = hn::Mul(g[2 * step], hn::Set(kI, 6));
    g[step] = hn::ShiftLeft<2>(hn::Neg(hn::Add(even_at_one, middle)));
    g[2 * step] = hn::ShiftLeft<2>(hn::Sub(middle, even_at_one));
    g[3 * step] = hn::Add(even_at_two, hn::Add(middle, middle));
    g[4 * step] = hn::Sub(even_at_two, hn::Add(middle, middle));
  }

  static HWY_INLINE void gather_line(VI* m, int step) {
    const VI even_at_one = hn::Add(m[step], m[2 * step]);
    const VI odd_at_one = hn::Sub(m[step], m[2 * step]);
    const VI even_at_two = hn::Add(m[3 * step], m[4 * step]);
    const VI odd = hn::Sub(m[3 * step], m[4 * step]);
    const VI odd_at_two = hn::Add(odd, odd);
    m[0] = hn::Add(m[0], hn::Add(even_at_one, even_at_two));
    m[step] = hn::Add(odd_at_one, odd_at_two);
    m[2 * step] = hn::Add(even_at_one, hn::ShiftLeft<2>(even_at_two));
    m[3 * step] = hn::Add(odd_at_one, hn::ShiftLeft<2>(hn::Add(odd_at_two, m[5 * step])));
  }
};

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
