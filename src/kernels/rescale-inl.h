// Applies a Rescale to a tile of integers.
#if defined(NARROWCAST_RESCALE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef NARROWCAST_RESCALE_INL_H
#undef NARROWCAST_RESCALE_INL_H
#else
#define NARROWCAST_RESCALE_INL_H
#endif

#include "kernels/rescale.h"
#include "kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {

/// Up to kMostColumns columns, made ready once for all of their rows.
///
/// (v * m + round) >> s needs 64 bits, but is done in lanes of 32. A shift under 32 is raised to 32
/// by shifting v left. `round` is then a multiple of 2^30, so of the product's low half only the
/// top two bits can carry into the high half.
class Rescaler {
 public:
  static constexpr int64_t kMostColumns = 4 * kLanes;

  Rescaler(const Rescale& plan, int64_t column, int64_t columns)
      : plan_(plan), columns_(columns), element_size_(size_of(plan.dtype)) {
    const auto part = [&](const std::vector<int32_t>& all, int64_t i, auto lanes) HWY_ATTR {
      return all.size() == 1 ? splat(all[0]) : load(all.data() + column + i, lanes);
    };
    for_each_vector(columns, [&](int64_t i, auto lanes) HWY_ATTR {
      store(part(plan.addends, i, lanes), addends_ + i);
      if (plan.shifts.empty()) return;
      // Lanes past the last column are zero, which would shift too far.
      const VI shift = hn::Max(part(plan.shifts, i, lanes), splat(2));
      const VI right = hn::Max(hn::Sub(shift, splat(32)), splat(0));
      const VI half = hn::IfThenElseZero(hn::Eq(right, splat(0)), splat(2));
      const VI nudge =
          hn::IfThenElseZero(hn::Gt(shift, splat(31)), splat(plan.double_round ? 1 : 0));
      store(part(plan.multipliers, i, lanes), multipliers_ + i);
      store(hn::Max(hn::Sub(splat(32), shift), splat(0)), left_ + i);
      store(right, right_ + i);
      store(hn::ShiftRight<1>(hn::Shl(splat(1), right)), high_round_ + i);
      store(hn::Add(half, nudge), positive_round_ + i);
      store(hn::Sub(half, nudge), negative_round_ + i);
    });
  }

  int64_t element_size() const { return element_size_; }

  /// `read(row, offset, lanes)` gives a vector of a row's values. Rows of `result` lie `stride`
  /// apart.
  template <class Read>
  HWY_INLINE void run(const Read& read, int64_t rows, void* result, int64_t stride) const {
    if (element_size_ == 1) run_into(read, rows, static_cast<uint8_t*>(result), stride);
    if (element_size_ == 2) run_into(read, rows, static_cast<uint16_t*>(result), stride);
    if (element_size_ == 4) run_into(read, rows, static_cast<uint32_t*>(result), stride);
  }

 private:
  static HWY_INLINE VI splat(int32_t value) { return hn::Set(kI, value); }

  template <class Read, class Bits>
  HWY_NOINLINE void run_into(const Read read, int64_t rows, Bits* result, int64_t stride) const {
    const hn::RebindToUnsigned<Ints> words;
    const bool scales = !plan_.shifts.empty();
    const VI zero_point = splat(plan_.zero_point);
    const VI low = splat(plan_.low);
    const VI high = splat(plan_.high);
    for_each_vector(columns_, [&](int64_t i, auto lanes) HWY_ATTR {
      const VI addend = load(addends_ + i);
      const VI multiplier = load(multipliers_ + i);
      const VI left = load(left_ + i);
      const VI right = load(right_ + i);
      const VI high_round = load(high_round_ + i);
      const VI positive_round = load(positive_round_ + i);
      const VI negative_round = load(negative_round_ + i);
      for (int64_t row = 0; row < rows; ++row) {
        VI x = hn::Add(read(row, i, lanes), addend);
        if (scales) {
          x = hn::Shl(x, left);
          const VI top =
              hn::BitCast(kI, hn::ShiftRight<30>(hn::BitCast(words, hn::Mul(x, multiplier))));
          const VI carry = hn::ShiftRight<2>(
              hn::Add(top, hn::IfNegativeThenElse(x, negative_round, positive_round)));
          x = hn::Shr(hn::Add(hn::MulHigh(x, multiplier), hn::Add(carry, high_round)), right);
        }
        const auto bits = hn::BitCast(words, hn::Min(hn::Max(hn::Add(x, zero_point), low), high));
        if constexpr (sizeof(Bits) == 4) {
          store(bits, result + (row * stride) + i, lanes);
        } else {
          store(hn::TruncateTo(hn::Rebind<Bits, Ints>(), bits), result + (row * stride) + i, lanes);
        }
      }
    });
  }

  HWY_ALIGN int32_t addends_[kMostColumns] = {};
  HWY_ALIGN int32_t multipliers_[kMostColumns] = {};
  HWY_ALIGN int32_t left_[kMostColumns] = {};
  HWY_ALIGN int32_t right_[kMostColumns] = {};
  /// The part of `round` that falls in the high half, and the rest in units of 2^30.
  HWY_ALIGN int32_t high_round_[kMostColumns] = {};
  HWY_ALIGN int32_t positive_round_[kMostColumns] = {};
  HWY_ALIGN int32_t negative_round_[kMostColumns] = {};
  const Rescale& plan_;
  int64_t columns_;
  int64_t element_size_;
};

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
