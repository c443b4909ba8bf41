#include <algorithm>

#include "kernels/epilogue.h"
#include "kernels/rescale.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/finisher.cc"
#include <hwy/foreach_target.h>

#include "kernels/finisher-inl.h"
#include "kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {

// A pipe takes each vector of columns down the rows, through an input stage, an activation and an
// output stage. The stages copy their constants, which then stay in registers across byte stores.
struct Finisher::Pipes {
  enum class Sums : uint8_t { kFloats, kIntegers, kScaledByRow };

  template <Sums Kind, bool FakeQuantize, class Residual>
  struct Scale {
    HWY_INLINE Scale(const Finisher& f, int64_t row, int64_t i)
        : scale(load(f.scales_ + i)), bias(load(f.bias_ + i)), offset(load(f.offsets_ + i)) {
      if constexpr (Kind == Sums::kScaledByRow) row_scale = f.e_.row_scales + row;
      if constexpr (FakeQuantize) grid = f.e_.fake_quantize.value_or(grid);
      if constexpr (std::is_same_v<Residual, uint8_t>) map = f.e_.residual_map.value_or(map);
      if constexpr (!std::is_void_v<Residual>) {
        stride = f.residual_.step;
        residual = f.residual_.data + (row * f.residual_.stride) + (i * sizeof(Residual));
      }
    }

    HWY_INLINE VF next(VF sum, auto lanes) {
      if constexpr (Kind != Sums::kFloats)
        sum = hn::ConvertTo(kF, hn::Sub(hn::BitCast(kI, sum), offset));
      // A column's scale is small, and comes first so that a large row's cannot overflow on the
      // way.
      VF x = Kind == Sums::kScaledByRow ? hn::MulAdd(hn::Mul(sum, scale), splat(*row_scale++), bias)
                                        : hn::MulAdd(sum, scale, bias);
      if constexpr (FakeQuantize) {
        const auto zero = static_cast<float>(grid.zero_point);
        x = hn::Mul(hn::Round(clamp(x, splat(-zero), splat(255 - zero))), splat(grid.scale));
      }
      const auto* added = reinterpret_cast<const Residual*>(residual);
      residual += stride;
      if constexpr (std::is_same_v<Residual, float>) {
        x = hn::Add(x, load(added, lanes));
      } else if constexpr (std::is_same_v<Residual, uint8_t>) {
        const VI code = hn::Sub(hn::PromoteTo(kI, load(added, lanes)), hn::Set(kI, map.zero_point));
        x = hn::MulAdd(hn::ConvertTo(kF, code), splat(map.scale), x);
      }
      return x;
    }

    VF scale;
    VF bias;
    VI offset;
    Quantization grid;
    Quantization map;
    const float* row_scale = nullptr;
    const std::byte* residual = nullptr;
    int64_t stride = 0;
  };

  struct Unchanged {
    Unchanged(const Finisher&, int64_t, int64_t) {}
    static HWY_INLINE VF next(VF x, auto) { return x; }
  };

  // `Result` is float, uint8_t, or void to leave the values where the sums were.
  template <class Input, Unary Activation, class Result>
  static void pipe(const Finisher& f, float* sums, int64_t width, int64_t row, int64_t rows) {
    const VF low = splat(f.low_);
    const VF high = splat(f.high_);
    const VF inverse = splat(f.inverse_scale_);
    const VI zero_point = hn::Set(kI, f.e_.result_map.zero_point);
    const int64_t stride = f.result_step_;
    auto* const result = reinterpret_cast<Result*>(f.result_.data + (row * f.result_.stride));
    for_each_vector(f.columns_, [&](int64_t i, auto lanes) HWY_ATTR __attribute__((always_inline)) {
      Input input(f, row, i);
      // Several rows at once, as each alone is one long chain of latencies.
      in_groups(rows, [&]<int Rows>(int64_t first) HWY_ATTR __attribute__((always_inline)) {
        VF x[Rows];
#pragma GCC unroll 4
        for (int r = 0; r < Rows; ++r) {
          x[r] = evaluate<Activation>(input.next(load(sums + ((first + r) * width) + i), lanes));
        }
#pragma GCC unroll 4
        for (int r = 0; r < Rows; ++r) {
          if constexpr (std::is_void_v<Result>) {
            store(x[r], sums + ((first + r) * width) + i);
          } else if constexpr (std::is_same_v<Result, float>) {
            store(clamp(x[r], low, high), result + ((first + r) * stride) + i, lanes);
          } else {
            const VF code = hn::Min(hn::Max(hn::MulAdd(x[r], inverse, splat(kRounder)), low), high);
            store_rounded_codes(code, zero_point, result + ((first + r) * stride) + i, lanes);
          }
        }
      });
    });
  }

  static void with_extremes(const Finisher& f, float* sums, int64_t width, int64_t row,
                            int64_t rows) {
    f.before_extremes_(f, sums, width, row, rows);
    LaneExtremes extremes;
    for (const std::byte* from = f.result_.data + (row * f.result_.stride); rows > 0;
         --rows, from += f.result_.step) {
      for_each_vector(f.columns_, [&](int64_t i, auto lanes) HWY_ATTR {
        extremes.include(load(reinterpret_cast<const float*>(from) + i, lanes));
      });
    }
    f.extremes_.include(extremes);
  }

  static void by_image(const Finisher& f, float* sums, int64_t width, int64_t row, int64_t rows) {
    const int64_t length = f.e_.image_rows;
    for (const int64_t end = row + rows; row < end; row += rows, sums += rows * width) {
      if (row < f.image_ * length || row >= (f.image_ + 1) * length) {
        if (f.e_.image_extremes) f.leave_image();
        f.enter_image(row / length);
      }
      rows = std::min(end, (f.image_ + 1) * length) - row;
      f.within_image_(f, sums, width, row, rows);
    }
  }

  template <bool AppliesActivation>
  static void in_stages(const Finisher& f, float* sums, int64_t width, int64_t row, int64_t rows) {
    f.stages_[0](f, sums, width, row, rows);
    if (AppliesActivation) apply(f.e_.activation, sums, sums, rows * width);
    f.stages_[1](f, sums, width, row, rows);
  }

  static void keep_sums(const Finisher& f, float* sums, int64_t width, int64_t row, int64_t rows) {
    auto* to = reinterpret_cast<int32_t*>(f.result_.data + (row * f.result_.stride));
    for (; rows > 0; --rows, to += f.result_step_, sums += width) {
      for_each_vector(f.columns_, [&](int64_t i, auto lanes) HWY_ATTR {
        store(hn::Sub(hn::BitCast(kI, load(sums + i)), load(f.offsets_ + i)), to + i, lanes);
      });
    }
  }

  // A depthwise convolution sums its integers in fp32.
  static void rescale(const Finisher& f, float* sums, int64_t width, int64_t first, int64_t rows) {
    const int32_t* addends = f.e_.row_addends ? f.e_.row_addends + first : nullptr;
    const bool integer = f.integer_;
    const int32_t* offsets = f.offsets_;
    const auto read = [=](int64_t row, int64_t i, auto) HWY_ATTR {
      const VF sum = load(sums + (row * width) + i);
      const VI x = integer ? hn::Sub(hn::BitCast(kI, sum), load(offsets + i))
                           : hn::ConvertInRangeTo(kI, sum);
      return addends ? hn::Add(x, hn::Set(kI, addends[row])) : x;
    };
    if (!f.rescaler_) return;
    f.rescaler_->run(read, rows, f.result_.data + (first * f.result_.stride), f.result_step_);
  }

  template <class Input, Unary Activation = Unary::kIdentity>
  static Pipe into_result(const Epilogue& e) {
    return e.dtype == DType::kF32 ? pipe<Input, Activation, float>
                                  : pipe<Input, Activation, uint8_t>;
  }

  // The commonest activations store their own results, and so do not wait for the cache.
  static Pipe with_activation(const Epilogue& e) {
    using enum Unary;
    if (e.activation == kGeluErf) return into_result<Unchanged, kGeluErf>(e);
    if (e.activation == kGeluTanh) return into_result<Unchanged, kGeluTanh>(e);
    return e.activation == kSilu ? into_result<Unchanged, kSilu>(e) : nullptr;
  }

  template <class Input>
  static Pipe with_input(Finisher& f) {
    if (f.e_.activation == Unary::kIdentity) return into_result<Input>(f.e_);
    f.stages_[0] = pipe<Input, Unary::kIdentity, void>;
    f.stages_[1] = with_activation(f.e_);
    if (f.stages_[1]) return in_stages<false>;
    f.stages_[1] = into_result<Unchanged>(f.e_);
    return in_stages<true>;
  }

  template <Sums Kind, bool FakeQuantize>
  static Pipe choose(Finisher& f) {
    const Epilogue& e = f.e_;
    if (e.residual && e.residual_map) return with_input<Scale<Kind, FakeQuantize, uint8_t>>(f);
    if (e.residual) return with_input<Scale<Kind, FakeQuantize, float>>(f);
    using Input = Scale<Kind, FakeQuantize, void>;
    if constexpr (!FakeQuantize) {
      if (e.activation == Unary::kHardSwish) return into_result<Input, Unary::kHardSwish>(e);
    }
    return with_input<Input>(f);
  }

  static Pipe choose(Finisher& f) {
    if (f.rescaler_) return rescale;
    if (f.e_.dtype == DType::kI32) return keep_sums;
    using enum Sums;
    if (f.e_.row_scales) return choose<kScaledByRow, false>(f);
    if (f.e_.fake_quantize)
      return f.integer_ ? choose<kIntegers, true>(f) : choose<kFloats, true>(f);
    return f.integer_ ? choose<kIntegers, false>(f) : choose<kFloats, false>(f);
  }
};

Finisher::Finisher(const Epilogue& epilogue, int64_t rows, int64_t column, int64_t columns,
                   const int32_t* column_sums, int32_t zero_point, int32_t row_offset,
                   int64_t row_step)
    : e_(epilogue),
      column_(column),
      columns_(columns),
      column_sums_(column_sums),
      zero_point_(zero_point),
      row_offset_(row_offset),
      result_step_(row_step * e_.result_stride),
      unit_(e_.fake_quantize ? 1 / e_.fake_quantize->scale : 1),
      low_(e_.low),
      high_(e_.high),
      integer_(column_sums) {
  constexpr int64_t kCachedBytes = 256 << 10;
  const auto strip = [=](const void* data, int64_t stride, int64_t size) {
    return Strip{static_cast<std::byte*>(const_cast<void*>(data)) + (column * size), stride * size,
                 columns * size, row_step * stride * size};
  };
  result_ = strip(e_.result, e_.result_stride, size_of(e_.rescale ? e_.rescale->dtype : e_.dtype));
  if (e_.residual) residual_ = strip(e_.residual, e_.residual_stride, e_.residual_map ? 1 : 4);
  is_large_ = rows * result_.stride > kCachedBytes;
  if (e_.dtype == DType::kU8) {
    const auto zero = static_cast<float>(e_.result_map.zero_point);
    inverse_scale_ = 1 / e_.result_map.scale;
    low_ = kRounder + std::clamp(low_ * inverse_scale_, -zero, 255 - zero);
    high_ = kRounder + std::clamp(high_ * inverse_scale_, -zero, 255 - zero);
  }
  for_each_vector(columns, [&](int64_t i, auto lanes) HWY_ATTR {
    // The next panel's, which in a large model are long out of the cache.
    if (e_.column_scales) __builtin_prefetch(e_.column_scales + column + columns + i);
    if (e_.bias) __builtin_prefetch(e_.bias + column + columns + i);
    store(e_.bias ? hn::Mul(load(e_.bias + column + i, lanes), splat(unit_)) : splat(0), bias_ + i);
  });
  enter_image(0);
  if (e_.rescale) rescaler_.emplace(*e_.rescale, column, columns);
  pipe_ = Pipes::choose(*this);
  if (e_.image_extremes) before_extremes_ = std::exchange(pipe_, Pipes::with_extremes);
  if ((e_.image_scales || e_.image_extremes) && rows > e_.image_rows) {
    within_image_ = std::exchange(pipe_, Pipes::by_image);
  }
}

std::optional<TileEnding> Finisher::tile_ending() const {
  if ((columns_ % kLanes != 0 && !kMasksAreFree) || e_.dtype != DType::kF32 ||
      e_.activation != Unary::kIdentity || e_.fake_quantize || e_.residual_map || e_.rescale ||
      e_.image_extremes || within_image_) {
    return std::nullopt;
  }
  return {{scales_, bias_, offsets_, e_.row_scales, reinterpret_cast<const float*>(residual_.data),
           e_.residual_stride, reinterpret_cast<float*>(result_.data), result_step_, low_, high_,
           ((columns_ - 1) % kLanes) + 1}};
}

void Finisher::enter_image(int64_t image) const {
  image_ = image;
  const VF factor = splat(e_.scale * unit_ * (e_.image_scales ? e_.image_scales[image] : 1));
  const VI zero =
      hn::Set(kI, (e_.image_zero_points ? e_.image_zero_points[image] : zero_point_) - row_offset_);
  for_each_vector(columns_, [&](int64_t i, auto lanes) HWY_ATTR {
    const VF scale = e_.column_scales ? load(e_.column_scales + column_ + i, lanes) : splat(1);
    store(hn::Mul(scale, factor), scales_ + i);
    const VI sums = integer_ ? load(column_sums_ + column_ + i, lanes) : hn::Zero(kI);
    store(hn::Mul(sums, zero), offsets_ + i);
  });
}

void Finisher::leave_image() const {
  e_.image_extremes[image_].include(extremes_.reduced());
  extremes_ = LaneExtremes();
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
