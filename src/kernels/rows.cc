#include "kernels/rows.h"

#include <cmath>

#include "tensor/copy.h"
#include "tensor/views.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/rows.cc"
#include <hwy/foreach_target.h>

#include "kernels/math-inl.h"
#include "kernels/sum-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {

// A sum's low bits then hold a float's exponent.
constexpr float kBiased = kRounder + 127;

// For x <= 0, where the result is to be added to one. It is zero in place of most subnormals, and
// its error stays far below the sum's.
HWY_INLINE VF exp_beside_one(VF x) {
  // x86 returns the second operand if either is NaN.
  const VF least = splat(-88);
  x = HWY_ARCH_X86 ? hn::Max(least, x) : hn::IfThenElse(hn::Lt(x, least), least, x);
  const VF shifted = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), splat(kBiased));
  const VF rest =
      hn::NegMulAdd(hn::Sub(shifted, splat(kBiased)), splat(std::numbers::ln2_v<float>), x);
  return hn::Mul(exp_near_zero(rest), hn::BitCast(kF, hn::ShiftLeft<23>(hn::BitCast(kI, shifted))));
}

// For x <= 0, in half the instructions of exp.
HWY_INLINE VF coarse_exp(VF x) {
  const VF log2e = splat(std::numbers::log2e_v<float>);
  const VF shifted = hn::MulAdd(x, log2e, splat(kBiased));
  const VF rest = hn::MulSub(x, log2e, hn::Sub(shifted, splat(kBiased)));
  const VF near_one =  // NOLINTNEXTLINE(modernize-use-std-numbers): a fit, and not ln 2.
      polynomial(rest, 0.99999926F, 0.69312181F, 0.24024745F, 0.05591786F, 0.00957010F);
  const VF power = hn::BitCast(kF, hn::ShiftLeft<23>(hn::BitCast(kI, shifted)));
  return hn::IfThenZeroElse(hn::Lt(x, splat(-28)), hn::Mul(near_one, power));
}

// Processes several rows at once, to overlap their dependency chains.
template <int Rows, VF (*Exp)(VF)>
HWY_INLINE void softmax_together(const float* from, float* to, int64_t length) {
  // Lanes are summed over this many elements, and those sums then added up, to keep errors small.
  constexpr int64_t kPart = 32 * kLanes;
  const auto each_row = [](const auto& step) HWY_ATTR __attribute__((always_inline)) {
#pragma GCC unroll 4
    for (int row = 0; row < Rows; ++row) step(row);
  };
  VF peaks[Rows];
  each_row([&](int row) HWY_ATTR { peaks[row] = splat(-kInfinity); });
  for_each_vector(length, [&](int64_t i, auto lanes) HWY_ATTR __attribute__((always_inline)) {
    each_row([&](int row) HWY_ATTR {
      const VF x = load(from + (row * length) + i, lanes);
      peaks[row] = hn::Max(or_filler(x, lanes, peaks[row]), peaks[row]);
    });
  });
  each_row([&](int row) HWY_ATTR { peaks[row] = hn::MaxOfLanes(kF, peaks[row]); });
  double totals[Rows] = {};
  for (int64_t first = 0; first < length; first += kPart) {
    VF sums[Rows];
    each_row([&](int row) HWY_ATTR { sums[row] = splat(0); });
    for_each_vector(std::min(kPart, length - first),
                    [&](int64_t i, auto lanes) HWY_ATTR __attribute__((always_inline)) {
                      VF powers[Rows];
                      each_row([&](int row) HWY_ATTR __attribute__((always_inline)) {
                        const VF x =
                            hn::Sub(load(from + (row * length) + first + i, lanes), peaks[row]);
                        powers[row] = Exp(x);
                        sums[row] = hn::Add(sums[row], or_filler(powers[row], lanes, splat(0)));
                      });
                      each_row([&](int row) HWY_ATTR {
                        store(powers[row], to + (row * length) + first + i, lanes);
                      });
                    });
    each_row([&](int row) HWY_ATTR { totals[row] += hn::ReduceSum(kF, sums[row]); });
  }
  each_row([&](int row) HWY_ATTR {
    const VF scale = splat(1 / static_cast<float>(totals[row]));
    float* powers = to + (row * length);
    for_each_vector(length, [=](int64_t i, auto lanes) HWY_ATTR {
      store(hn::Mul(load(powers + i, lanes), scale), powers + i, lanes);
    });
  });
}

template <VF (*Exp)(VF)>
void softmax_with(const float* from, float* to, int64_t rows, int64_t length) {
  in_groups(rows, [=]<int Rows>(int64_t row) HWY_ATTR {
    softmax_together<Rows, Exp>(from + (row * length), to + (row * length), length);
  });
}

void softmax_run(const float* from, float* to, int64_t rows, int64_t length) {
  softmax_with<exp>(from, to, rows, length);
}

// In place, with a row in each lane, whose elements lie `apart`.
void softmax_lanes(float* data, int64_t rows, int64_t length, int64_t apart) {
  for_each_vector(rows, [=](int64_t row, auto lanes) HWY_ATTR {
    float* const first = data + row;
    const float* const end = first + (length * apart);
    VF peak = splat(-kInfinity);
    for (const float* x = first; x != end; x += apart) peak = hn::Max(load(x, lanes), peak);
    VF sum = splat(0);
    for (float* x = first; x != end; x += apart) {
      const VF power = exp(hn::Sub(load(x, lanes), peak));
      store(power, x, lanes);
      sum = hn::Add(sum, power);
    }
    const VF scale = hn::Div(splat(1), sum);
    for (float* x = first; x != end; x += apart) store(hn::Mul(load(x, lanes), scale), x, lanes);
  });
}

void weights_run(float* data, int64_t rows, int64_t length, bool is_coarse) {
  (is_coarse ? softmax_with<coarse_exp> : softmax_with<exp_beside_one>)(data, data, rows, length);
}

void log_softmax_run(const float* from, float* to, int64_t rows, int64_t length) {
  for (; rows > 0; --rows, from += length, to += length) {
    VF peaks[2] = {splat(-kInfinity), splat(-kInfinity)};
    for_each_vector(length, [&](int64_t i, auto lanes) HWY_ATTR {
      const VF x = or_filler(load(from + i, lanes), lanes, peaks[0]);
      peaks[0] = std::exchange(peaks[1], hn::Max(x, peaks[0]));
    });
    const VF peak = hn::MaxOfLanes(kF, hn::Max(peaks[0], peaks[1]));
    // Beside the peak's own 1, the small terms of a near certainty would be lost.
    VI ties = hn::Zero(kI);
    const float others =
        sum_of(length, [&](int64_t i, auto lanes) HWY_ATTR __attribute__((always_inline)) {
          const VF x = or_filler(hn::Sub(load(from + i, lanes), peak), lanes, splat(-1));
          const auto is_peak = hn::Eq(x, splat(0));
          ties = hn::Sub(ties, hn::VecFromMask(kI, hn::RebindMask(kI, is_peak)));
          return hn::IfThenZeroElse(is_peak, exp_beside_one(x));
        });
    const VF log_sum = splat(std::log1p(others + static_cast<float>(hn::ReduceSum(kI, ties) - 1)));
    for_each_vector(length, [=](int64_t i, auto lanes) HWY_ATTR {
      store(hn::Sub(hn::Sub(load(from + i, lanes), peak), log_sum), to + i, lanes);
    });
  }
}

void normalize_run(const Normalization& norm, const float* from, float* to, int64_t rows,
                   int64_t length) {
  const auto count = static_cast<float>(length);
  const auto* gain = norm.gain.data<float>();
  const auto* shift = norm.shift.data<float>();
  // Each phase takes several short rows, whose long chains of latencies then overlap.
  constexpr int64_t kMostRows = 8;
  const int64_t together = std::clamp<int64_t>(2048 / (length + 1), 1, kMostRows);
  for (; rows > 0; rows -= together, from += together * length) {
    const int64_t height = std::min(rows, together);
    float means[kMostRows];
    float scales[kMostRows];
    for (int64_t row = 0; row < height; ++row)
      means[row] = norm.centred ? sum_of(from + (row * length), length) / count : 0;
    const auto centred_row = [&](int64_t row) HWY_ATTR {
      return [own = from + (row * length), mean = splat(means[row])](int64_t i, auto lanes)
                 HWY_ATTR { return hn::Sub(load(own + i, lanes), mean); };
    };
    for (int64_t row = 0; row < height; ++row) {
      const float squares =
          sum_of(length, [centred = centred_row(row)](int64_t i, auto lanes) HWY_ATTR {
            const VF x = centred(i, lanes);
            return hn::Mul(x, x);
          });
      scales[row] = 1 / std::sqrt((squares / count) + norm.epsilon);
    }
    for (int64_t row = 0; row < height; ++row, to += length) {
      const VF scale = splat(scales[row]);
      for_each_vector(length, [=, centred = centred_row(row)](int64_t i, auto lanes) HWY_ATTR {
        VF x = hn::Mul(centred(i, lanes), scale);
        if (gain) x = hn::Mul(x, load(gain + i, lanes));
        if (shift) x = hn::Add(x, load(shift + i, lanes));
        store(x, to + i, lanes);
      });
    }
  }
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "kernels/dispatch.h"

namespace narrowcast::kernels {

HWY_EXPORT(softmax_run);
HWY_EXPORT(softmax_lanes);
HWY_EXPORT(weights_run);
HWY_EXPORT(log_softmax_run);
HWY_EXPORT(normalize_run);

namespace {

Tensor map_rows(const Tensor& x, ThreadPool& pool,
                FunctionRef<void(const float*, float*, int64_t rows, int64_t length)> run) {
  Tensor result = Tensor::empty(DType::kF32, x.shape());
  if (x.size() == 0) return result;
  const Tensor dense = x.contiguous();
  const int64_t length = x.shape().back();
  pool.run_ranges(x.size() / length, 4096 / length, 0.25 * static_cast<double>(length),
                  [&](int64_t begin, int64_t end) {
                    run(dense.data<float>() + (begin * length),
                        result.mutable_data<float>() + (begin * length), end - begin, length);
                  });
  return result;
}

Tensor map_along(const Tensor& x, int64_t axis, ThreadPool& pool,
                 FunctionRef<void(const float*, float*, int64_t rows, int64_t length)> run) {
  const Dims order = axis_last(x.rank(), resolve_axis(axis, x.rank()));
  return permuted(map_rows(permuted(x, order), pool, run), inverse_permutation(order));
}

}  // namespace

void softmax_rows(float* data, int64_t rows, int64_t length) {
  NARROWCAST_DISPATCH(weights_run)(data, rows, length, false);
}

void coarse_softmax_rows(float* data, int64_t rows, int64_t length) {
  NARROWCAST_DISPATCH(weights_run)(data, rows, length, true);
}

Tensor softmax(const Tensor& x, int64_t axis, ThreadPool& pool) {
  // A few classes for each pixel would leave most lanes idle, so they are taken as planes.
  constexpr int64_t kMostPlanes = 8;
  axis = resolve_axis(axis, x.rank());
  const int64_t length = x.shape()[axis];
  if (length > kMostPlanes || x.size() == 0)
    return map_along(x, axis, pool, NARROWCAST_DISPATCH(softmax_run));
  const Dims order = Dims{axis} + Dims::range(0, axis) + Dims::range(axis + 1, x.rank());
  Tensor result = empty_in_order(DType::kF32, x.shape(), order);
  copy(x, result, pool);
  const int64_t rows = x.size() / length;
  pool.run_ranges(rows, 1024, 0.25 * static_cast<double>(length), [&](int64_t begin, int64_t end) {
    NARROWCAST_DISPATCH(softmax_lanes)(result.mutable_data<float>() + begin, end - begin, length,
                                       rows);
  });
  return result;
}

Tensor log_softmax(const Tensor& x, int64_t axis, ThreadPool& pool) {
  return map_along(x, axis, pool, NARROWCAST_DISPATCH(log_softmax_run));
}

Tensor normalize(const Tensor& x, const Normalization& normalization, ThreadPool& pool) {
  return map_rows(x, pool, [&](const float* from, float* to, int64_t rows, int64_t length) {
    NARROWCAST_DISPATCH(normalize_run)(normalization, from, to, rows, length);
  });
}

void normalize_row(const float* from, int64_t length, const Normalization& normalization,
                   float* to) {
  NARROWCAST_DISPATCH(normalize_run)(normalization, from, to, 1, length);
}

}  // namespace narrowcast::kernels
#endif
