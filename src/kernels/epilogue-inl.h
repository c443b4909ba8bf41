// Applies an Epilogue to a tile of sums.
#if defined(NARROWCAST_EPILOGUE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef NARROWCAST_EPILOGUE_INL_H
#undef NARROWCAST_EPILOGUE_INL_H
#else
#define NARROWCAST_EPILOGUE_INL_H
#endif

#include "kernels/epilogue.h"
#include "kernels/math-inl.h"
#include "kernels/rescale-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {

/// The columns of one panel, made ready once for all of its tiles.
class Finisher {
 public:
  static constexpr int64_t kMostColumns = 4 * kLanes;

  /// `column_sums` is null unless the sums are int32, from rows around `zero_point`.
  Finisher(const Epilogue& epilogue, int64_t column, int64_t columns, const int32_t* column_sums,
           int32_t zero_point)
      : e_(epilogue), column_(column), columns_(columns), integer_(column_sums != nullptr) {
    for_each_vector(columns, [&](int64_t i, auto lanes) HWY_ATTR {
      const VF scale = e_.column_scales ? load(e_.column_scales + column + i, lanes) : splat(1);
      store(hn::Mul(scale, splat(e_.scale)), scales_ + i);
      store(e_.bias ? load(e_.bias + column + i, lanes) : splat(0), bias_ + i);
      const VI sums = integer_ ? load(column_sums + column + i, lanes) : hn::Zero(kI);
      store(hn::Mul(sums, hn::Set(kI, zero_point)), offsets_ + i);
    });
    if (e_.rescale) rescaler_.emplace(*e_.rescale, column, columns);
  }

  /// Finishes `rows` rows from `row` on. Their sums lie `width` apart, and are overwritten.
  void finish(float* sums, int64_t width, int64_t row, int64_t rows) const {
    if (rescaler_) {
      rescale_sums(*rescaler_, sums, width, row, rows);
    } else if (e_.dtype == DType::kI32) {
      store_sums(sums, width, row, rows);
    } else if (e_.activation != Unary::kIdentity) {
      finish_in_stages(sums, width, row, rows);
    } else {
      with_input([&](auto input) HWY_ATTR {
        with_output([&](auto output) HWY_ATTR { pipe(input, output, sums, width, row, rows); });
      });
    }
  }

 private:
  // A pipe reads each vector through an input stage and writes it through an output stage. Stages
  // are copied into it, so that their constants can stay in registers across byte stores.
  template <bool Integer, bool Snap, class Residual>
  struct Scale {
    const Finisher& owner;
    Quantization snap = owner.e_.snap.value_or(Quantization{});
    Quantization map = owner.e_.residual_map.value_or(Quantization{});
    const Residual* residual = static_cast<const Residual*>(owner.e_.residual);
    int64_t stride = owner.e_.residual_stride;
    int64_t column = owner.column_;

    HWY_INLINE VF operator()(VF sum, int64_t row, int64_t i, auto lanes) const {
      if constexpr (Integer) {
        sum = hn::ConvertTo(kF, hn::Sub(hn::BitCast(kI, sum), load(owner.offsets_ + i)));
      }
      VF x = hn::MulAdd(sum, load(owner.scales_ + i), load(owner.bias_ + i));
      if constexpr (Snap) {
        const auto zero = static_cast<float>(snap.zero_point);
        const VF code = clamp(hn::Mul(x, splat(1 / snap.scale)), splat(-zero), splat(255 - zero));
        x = hn::Mul(hn::Round(code), splat(snap.scale));
      }
      if constexpr (std::is_same_v<Residual, float>) {
        x = hn::Add(x, load(residual + (row * stride) + column + i, lanes));
      } else if constexpr (std::is_same_v<Residual, uint8_t>) {
        const VI code = hn::PromoteTo(kI, load(residual + (row * stride) + column + i, lanes));
        const VF centred = hn::ConvertTo(kF, hn::Sub(code, hn::Set(kI, map.zero_point)));
        x = hn::MulAdd(centred, splat(map.scale), x);
      }
      return x;
    }
  };

  struct StoreFloats {
    float* result;
    int64_t stride;
    float low;
    float high;

    HWY_INLINE void operator()(VF x, int64_t row, int64_t i, auto lanes) const {
      store(clamp(x, splat(low), splat(high)), result + (row * stride) + i, lanes);
    }
  };

  struct StoreCodes {
    uint8_t* result;
    int64_t stride;
    float inverse_scale;
    int32_t zero_point;
    float low;  // In codes around the zero point.
    float high;

    HWY_INLINE void operator()(VF x, int64_t row, int64_t i, auto lanes) const {
      const VF code = hn::Min(hn::Max(hn::Mul(x, splat(inverse_scale)), splat(low)), splat(high));
      store_codes(code, hn::Set(kI, zero_point), result + (row * stride) + i, lanes);
    }
  };

  template <class Visitor>
  HWY_INLINE void with_input(const Visitor& visit) const {
    const auto with_residual = [&]<bool Integer, bool Snap>() HWY_ATTR {
      if (!e_.residual) return visit(Scale<Integer, Snap, void>{*this});
      if (e_.residual_map) return visit(Scale<Integer, Snap, uint8_t>{*this});
      return visit(Scale<Integer, Snap, float>{*this});
    };
    if (integer_ && e_.snap) return with_residual.template operator()<true, true>();
    if (integer_) return with_residual.template operator()<true, false>();
    if (e_.snap) return with_residual.template operator()<false, true>();
    return with_residual.template operator()<false, false>();
  }

  template <class Visitor>
  HWY_INLINE void with_output(const Visitor& visit) const {
    if (e_.dtype == DType::kF32) {
      visit(
          StoreFloats{static_cast<float*>(e_.result) + column_, e_.result_stride, e_.low, e_.high});
      return;
    }
    const float inverse = 1 / e_.result_map.scale;
    const auto zero = static_cast<float>(e_.result_map.zero_point);
    visit(StoreCodes{static_cast<uint8_t*>(e_.result) + column_, e_.result_stride, inverse,
                     e_.result_map.zero_point, std::clamp(e_.low * inverse, -zero, 255 - zero),
                     std::clamp(e_.high * inverse, -zero, 255 - zero)});
  }

  template <class Input, class Output>
  HWY_NOINLINE void pipe(const Input input, const Output output, const float* sums, int64_t width,
                         int64_t first_row, int64_t rows) const {
    const int64_t columns = columns_;
    for (int64_t row = first_row; row < first_row + rows; ++row, sums += width) {
      for_each_vector(columns, [&](int64_t i, auto lanes) HWY_ATTR {
        output(input(load(sums + i), row, i, lanes), row, i, lanes);
      });
    }
  }

  HWY_NOINLINE void finish_in_stages(float* sums, int64_t width, int64_t row, int64_t rows) const {
    const StoreFloats in_place{sums - (row * width), width, -kInfinity, kInfinity};
    with_input([&](auto input) HWY_ATTR { pipe(input, in_place, sums, width, row, rows); });
    apply(e_.activation, sums, sums, rows * width);
    const auto unchanged = [](VF x, int64_t, int64_t, auto) HWY_ATTR { return x; };
    with_output([&](auto output) HWY_ATTR { pipe(unchanged, output, sums, width, row, rows); });
  }

  void store_sums(const float* sums, int64_t width, int64_t row, int64_t rows) const {
    int32_t* to = static_cast<int32_t*>(e_.result) + (row * e_.result_stride) + column_;
    for (; rows > 0; --rows, sums += width, to += e_.result_stride) {
      for_each_vector(columns_, [&](int64_t i, auto lanes) HWY_ATTR {
        store(hn::Sub(hn::BitCast(kI, load(sums + i)), load(offsets_ + i)), to + i, lanes);
      });
    }
  }

  // A depthwise product sums its integers in fp32.
  void rescale_sums(const Rescaler& rescaler, const float* sums, int64_t width, int64_t first_row,
                    int64_t rows) const {
    const int32_t* addends = e_.row_addends ? e_.row_addends + first_row : nullptr;
    const auto read = [=, integer = integer_, offsets = offsets_](int64_t row, int64_t i, auto)
                          HWY_ATTR {
                            const VF sum = load(sums + (row * width) + i);
                            const VI x = integer ? hn::Sub(hn::BitCast(kI, sum), load(offsets + i))
                                                 : hn::ConvertInRangeTo(kI, sum);
                            return addends ? hn::Add(x, hn::Set(kI, addends[row])) : x;
                          };
    const int64_t first = (first_row * e_.result_stride) + column_;
    rescaler.run(read, rows, static_cast<std::byte*>(e_.result) + (first * rescaler.element_size()),
                 e_.result_stride);
  }

  std::optional<Rescaler> rescaler_;
  HWY_ALIGN float scales_[kMostColumns];
  HWY_ALIGN float bias_[kMostColumns];
  HWY_ALIGN int32_t offsets_[kMostColumns];
  const Epilogue& e_;
  int64_t column_;
  int64_t columns_;
  bool integer_;
};

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
