// Winograd's transforms, which evaluate at zero, at infinity, and at plus and minus 1, 2 and 1/2.
#if defined(NARROWCAST_WINOGRAD_TRANSFORMS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef NARROWCAST_WINOGRAD_TRANSFORMS_INL_H
#undef NARROWCAST_WINOGRAD_TRANSFORMS_INL_H
#else
#define NARROWCAST_WINOGRAD_TRANSFORMS_INL_H
#endif

#include <array>

#include "kernels/vector-inl.h"
#include "kernels/winograd.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {

/// Along one axis. Each function works in place, on values that lie `step` apart.
template <int Points, int Taps>
struct Transform {
  static constexpr int kPoints = Points;
  static constexpr int kTaps = Taps;
  static constexpr int kResults = Points + 1 - Taps;

  /// The input transform.
  static HWY_INLINE void spread(VF* values, int step) {
    VF d[Points];
#pragma GCC unroll 8
    for (int i = 0; i < Points; ++i) d[i] = values[i * step];
    if constexpr (Points == 4) {
      values[0] = hn::Sub(d[0], d[2]);
      set_pair(values, step, 0, d[2], d[1]);
      values[3 * step] = hn::Sub(d[3], d[1]);
    } else if constexpr (Points == 6) {
      const VF even = plus(d[4], -4, d[2]);
      const VF odd = hn::Sub(d[3], d[1]);
      values[0] = plus(hn::Sub(even, d[2]), 4, d[0]);
      set_pair(values, step, 0, even, plus(d[3], -4, d[1]));
      set_pair(values, step, 1, hn::Sub(d[4], d[2]), hn::Add(odd, odd));
      values[5 * step] = hn::Sub(plus(d[5], -4, odd), d[3]);
    } else if constexpr (Points == 8) {
      const VF middle = hn::Mul(d[3], splat(-2.5F));
      values[0] = plus(hn::Sub(d[0], d[6]), 5.25F, hn::Sub(d[4], d[2]));
      set_pair(values, step, 0, plus(hn::Add(d[2], d[6]), -4.25F, d[4]),
               plus(hn::Add(d[1], d[5]), -4.25F, d[3]));
      set_pair(values, step, 1, plus(plus(d[6], 0.25F, d[2]), -1.25F, d[4]),
               plus(plus(middle, 0.5F, d[1]), 2, d[5]));
      set_pair(values, step, 2, plus(plus(d[6], 4, d[2]), -5, d[4]),
               plus(plus(middle, 2, d[1]), 0.5F, d[5]));
      values[7 * step] = plus(hn::Sub(d[7], d[1]), 5.25F, hn::Sub(d[3], d[5]));
    }
  }

  /// The filter transform: the taps' polynomial at each point, scaled for the interpolation that
  /// follows.
  static HWY_INLINE void spread_taps(VF* values, int step) {
    if constexpr (Points > 1) {
      constexpr std::array kScales = Points == 4 ? std::array{1.0F, 0.5F, 0.0F, 0.0F}
                                     : Points == 6
                                         ? std::array{0.25F, -1.0F / 6, 1.0F / 24, 0.0F}
                                         : std::array{1.0F, -2.0F / 9, 1.0F / 90, 32.0F / 45};
      VF g[Taps];
      for (int i = 0; i < Taps; ++i) g[i] = values[i * step];
      values[0] = hn::Mul(g[0], splat(kScales[0]));
      for (int pair = 0; pair < kPairs; ++pair) {
        VF parts[2] = {splat(0), splat(0)};
        for (int i = 0; i < Taps; ++i) parts[i % 2] = plus(parts[i % 2], power(pair, i), g[i]);
        set_pair(values, step, pair, parts[0], parts[1]);
        for (const int point : {(2 * pair) + 1, (2 * pair) + 2}) {
          values[point * step] = hn::Mul(values[point * step], splat(kScales[pair + 1]));
        }
      }
      values[(Points - 1) * step] = g[Taps - 1];
    }
  }

  /// The output transform.
  static HWY_INLINE void gather(VF* values, int step) {
    if constexpr (Points > 1) {
      VF parts[kPairs][2];
#pragma GCC unroll 4
      for (int pair = 0; pair < kPairs; ++pair) {
        const VF* at = values + (((2 * pair) + 1) * step);
        parts[pair][0] = hn::Add(at[0], at[step]);
        parts[pair][1] = hn::Sub(at[0], at[step]);
      }
#pragma GCC unroll 5
      for (int i = 0; i < kResults; ++i) {
        VF sum = parts[0][i % 2];
#pragma GCC unroll 4
        for (int pair = 1; pair < kPairs; ++pair)
          sum = plus(sum, power(pair, i), parts[pair][i % 2]);
        if (i == 0) sum = hn::Add(sum, values[0]);
        values[i * step] = i == kResults - 1 ? hn::Add(sum, values[(Points - 1) * step]) : sum;
      }
    }
  }

 private:
  static constexpr int kPairs = (Points - 2) / 2;

  static constexpr float power(int pair, int exponent) {
    const auto two = static_cast<float>(1 << exponent);
    return pair == 0 ? 1 : pair == 1 ? two : 1 / two;
  }
  static HWY_INLINE VF plus(VF sum, float factor, VF x) {
    return hn::MulAdd(splat(factor), x, sum);
  }
  static HWY_INLINE void set_pair(VF* values, int step, int pair, VF even, VF odd) {
    values[((2 * pair) + 1) * step] = hn::Add(even, odd);
    values[((2 * pair) + 2) * step] = hn::Sub(even, odd);
  }
};

/// Along both axes of a tile, for `count` channels.
template <class Down, class Across>
struct TileTransform {
  static constexpr int kWidth = Across::kPoints;
  static constexpr int kPoints = Down::kPoints * kWidth;
  static constexpr int kTaps = Down::kTaps * Across::kTaps;

  /// Each point's channels are written `stride` after the last one's.
  static void spread(const void* const* pixels, int64_t count, float* to, int64_t stride) {
    for_each_vector(count, [=](int64_t c, auto lanes) HWY_ATTR {
      VF d[kPoints];
#pragma GCC unroll 6
      for (int row = 0; row < kPoints; row += kWidth) {
#pragma GCC unroll 8
        for (int i = 0; i < kWidth; ++i)
          d[row + i] = load(static_cast<const float*>(pixels[row + i]) + c, lanes);
        Across::spread(d + row, 1);
      }
#pragma GCC unroll 8
      for (int column = 0; column < kWidth; ++column) {
        Down::spread(d + column, kWidth);
#pragma GCC unroll 6
        for (int i = column; i < kPoints; i += kWidth) store(d[i], to + (i * stride) + c);
      }
    });
  }

  /// `count` is whole vectors, and taps lie that far apart. Each is multiplied by its share.
  template <class Weight>
  static void spread_taps(const Weight* taps, const float* shares, int64_t count, float* to,
                          int64_t stride) {
    for (int64_t c = 0; c < count; c += kLanes) {
      VF g[kPoints];
      for (int row = 0; row < Down::kTaps; ++row) {
        for (int i = 0; i < Across::kTaps; ++i) {
          const int tap = (row * Across::kTaps) + i;
          g[(row * kWidth) + i] =
              hn::Mul(load_as_float(taps + (tap * count) + c), splat(shares[tap]));
        }
        Across::spread_taps(g + (row * kWidth), 1);
      }
      for (int column = 0; column < kWidth; ++column) {
        Down::spread_taps(g + column, kWidth);
        for (int i = column; i < kPoints; i += kWidth) store(g[i], to + (i * stride) + c);
      }
    }
  }

  /// `count` is whole vectors, and results lie that far apart. False if one is not finite.
  static bool gather(const float* products, int64_t stride, int64_t count, float* to) {
    VF zero_if_finite = splat(0);
    for (int64_t c = 0; c < count; c += kLanes) {
      VF m[kPoints];
#pragma GCC unroll 8
      for (int column = 0; column < kWidth; ++column) {
#pragma GCC unroll 6
        for (int i = column; i < kPoints; i += kWidth) m[i] = load(products + (i * stride) + c);
        Down::gather(m + column, kWidth);
      }
#pragma GCC unroll 4
      for (int row = 0; row < Down::kResults; ++row) {
        VF* results = m + (row * kWidth);
        Across::gather(results, 1);
        VF total = results[0];
#pragma GCC unroll 5
        for (int i = 0; i < Across::kResults; ++i) {
          if (i > 0) total = hn::Add(total, results[i]);
          store(results[i], to + (((row * Across::kResults) + i) * count) + c);
        }
        zero_if_finite = hn::MulAdd(total, splat(0), zero_if_finite);
      }
    }
    return hn::AllFalse(kF, hn::IsNaN(zero_if_finite));
  }
};

template <class Visitor>
auto visit_scheme(Winograd scheme, const Visitor& visit) {
  using Point = Transform<1, 1>;
  switch (scheme) {
    case Winograd::k3x3By4x4:
      return visit(TileTransform<Transform<6, 3>, Transform<6, 3>>{});
    case Winograd::k3x3By2x2:
      return visit(TileTransform<Transform<4, 3>, Transform<4, 3>>{});
    case Winograd::k3By4:
      return visit(TileTransform<Point, Transform<6, 3>>{});
    case Winograd::k4By5:
      return visit(TileTransform<Point, Transform<8, 4>>{});
    default:
      return visit(TileTransform<Point, Transform<8, 5>>{});
  }
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
