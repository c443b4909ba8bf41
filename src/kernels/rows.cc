#include "kernels/rows.h"

#include <cmath>

#include "tensor/views.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/rows.cc"
#include <hwy/foreach_target.h>

#include "kernels/math-inl.h"
#include "kernels/sum-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {

void softmax_run(const float* from, float* to, int64_t rows, int64_t length) {
  // Each stage takes several rows, whose long chains of latency then overlap.
  constexpr int64_t kTogether = 4;
  for (; rows > 0; rows -= kTogether, from += kTogether * length, to += kTogether * length) {
    const int64_t count = std::min(rows, kTogether);
    float peaks[kTogether];
    float totals[kTogether];
    for (int64_t row = 0; row < count; ++row) {
      VF peak = splat(-kInfinity);
      for_each_vector(length, [&](int64_t i, auto lanes) HWY_ATTR {
        peak = hn::Max(or_filler(load(from + (row * length) + i, lanes), lanes, peak), peak);
      });
      peaks[row] = hn::ReduceMax(kF, peak);
    }
    for (int64_t row = 0; row < count; ++row) {
      const VF peak = splat(peaks[row]);
      totals[row] = sum_of(length, [=](int64_t i, auto lanes) HWY_ATTR {
        const VF power = exp(hn::Sub(load(from + (row * length) + i, lanes), peak));
        store(power, to + (row * length) + i, lanes);
        return power;
      });
    }
    for (int64_t row = 0; row < count; ++row) {
      const VF scale = splat(1 / totals[row]);
      float* powers = to + (row * length);
      for_each_vector(length, [=](int64_t i, auto lanes) HWY_ATTR {
        store(hn::Mul(load(powers + i, lanes), scale), powers + i, lanes);
      });
    }
  }
}

void normalize_run(const Normalization& norm, const float* from, float* to, int64_t rows,
                   int64_t length) {
  const auto count = static_cast<float>(length);
  const auto* gain = norm.gain.data<float>();
  const auto* shift = norm.shift.data<float>();
  for (; rows > 0; --rows, from += length, to += length) {
    const VF mean = splat(norm.centred ? sum_of(from, length) / count : 0);
    const float squares = sum_of(length, [=](int64_t i, auto lanes) HWY_ATTR {
      const VF centred = hn::Sub(load(from + i, lanes), mean);
      return hn::Mul(centred, centred);
    });
    const VF scale = splat(1 / std::sqrt((squares / count) + norm.epsilon));
    for_each_vector(length, [=](int64_t i, auto lanes) HWY_ATTR {
      VF x = hn::Mul(hn::Sub(load(from + i, lanes), mean), scale);
      if (gain) x = hn::Mul(x, load(gain + i, lanes));
      if (shift) x = hn::Add(x, load(shift + i, lanes));
      store(x, to + i, lanes);
    });
  }
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace narrowcast::kernels {

HWY_EXPORT(softmax_run);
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

}  // namespace

void softmax_rows(float* data, int64_t rows, int64_t length) {
  HWY_DYNAMIC_DISPATCH(softmax_run)(data, data, rows, length);
}

Tensor softmax(const Tensor& x, int64_t axis, ThreadPool& pool) {
  const Dims order = axis_last(x.rank(), resolve_axis(axis, x.rank()));
  return permuted(map_rows(permuted(x, order), pool, HWY_DYNAMIC_POINTER(softmax_run)),
                  inverse_permutation(order));
}

Tensor normalize(const Tensor& x, const Normalization& normalization, ThreadPool& pool) {
  return map_rows(x, pool, [&](const float* from, float* to, int64_t rows, int64_t length) {
    HWY_DYNAMIC_DISPATCH(normalize_run)(normalization, from, to, rows, length);
  });
}

}  // namespace narrowcast::kernels
#endif
