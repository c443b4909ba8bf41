#include "kernels/convert.h"

#include <mutex>

#include "formats/codec.h"
#include "kernels/row_rounding.h"
#include "tensor/views.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/convert.cc"
#include <hwy/foreach_target.h>

#include "kernels/extremes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::kernels::HWY_NAMESPACE {
namespace {

template <class T>
void narrow_as(const float* from, void* to, int64_t count) {
  for_each_vector(count, [=](int64_t i, auto lanes) HWY_ATTR {
    store(hn::DemoteTo(hn::Rebind<T, Floats>(), load(from + i, lanes)), static_cast<T*>(to) + i,
          lanes);
  });
}

}  // namespace

void widen_run(DType dtype, const void* from, float* to, int64_t count) {
  if (dtype == DType::kF16) widen_all(static_cast<const hwy::float16_t*>(from), count, to);
  if (dtype == DType::kBF16) widen_all(static_cast<const hwy::bfloat16_t*>(from), count, to);
  if (dtype == DType::kI16) widen_all(static_cast<const int16_t*>(from), count, to);
  if (dtype == DType::kI8) widen_all(static_cast<const int8_t*>(from), count, to);
  if (dtype == DType::kU8 || dtype == DType::kBool)
    widen_all(static_cast<const uint8_t*>(from), count, to);
}

void narrow_run(DType dtype, const float* from, void* to, int64_t count) {
  if (dtype == DType::kF16) narrow_as<hwy::float16_t>(from, to, count);
  if (dtype == DType::kBF16) narrow_as<hwy::bfloat16_t>(from, to, count);
}

void quantize_run(Quantization map, const float* from, uint8_t* to, int64_t count) {
  const auto zero = static_cast<float>(map.zero_point);
  for_each_vector(count, [=](int64_t i, auto lanes) HWY_ATTR {
    // A true division: a product with the reciprocal would break ties differently.
    const VF quotient = hn::Div(load(from + i, lanes), splat(map.scale));
    const VF above = hn::IfThenElse(hn::Gt(quotient, splat(-zero)), quotient, splat(-zero));
    store_rounded_codes(hn::Add(hn::Min(above, splat(255 - zero)), splat(kRounder)),
                        hn::Set(kI, map.zero_point), to + i, lanes);
  });
}

// Zero is always inside the range.
std::pair<float, float> range_of_run(const float* from, int64_t count) {
  VF low[2] = {splat(0), splat(0)};
  VF high[2] = {splat(0), splat(0)};
  for_each_vector(count, [&](int64_t i, auto lanes) HWY_ATTR {
    const VF x = load(from + i, lanes);
    // Two chains of comparisons in turn, so that neither waits for the last.
    low[0] = std::exchange(low[1], hn::Min(x, low[0]));
    high[0] = std::exchange(high[1], hn::Max(x, high[0]));
  });
  return {hn::ReduceMin(kF, hn::Min(low[0], low[1])), hn::ReduceMax(kF, hn::Max(high[0], high[1]))};
}

Extremes extremes_of_run(const float* from, int64_t count) {
  LaneExtremes extremes;
  for_each_vector(count,
                  [&](int64_t i, auto lanes) HWY_ATTR { extremes.include(load(from + i, lanes)); });
  return extremes.reduced();
}

// For a map that covers the run, and so needs no clamp but that of packing. Files multiply by the
// reciprocal too, as a division takes longer than the cache does to deliver.
void quantize_covered_run(Quantization map, const float* from, uint8_t* to, int64_t count) {
  const VF inverse = splat(1 / map.scale);
  const VI zero_point = hn::Set(kI, map.zero_point);
  const auto codes = [=](int64_t i, auto lanes) HWY_ATTR {
    return hn::Add(hn::NearestInt(hn::Mul(load(from + i, lanes), inverse)), zero_point);
  };
  constexpr hn::Repartition<int16_t, Floats> kShorts;
  constexpr hn::Repartition<uint8_t, Floats> kBytes;
  const auto pair = [=](int64_t i) HWY_ATTR {
    return hn::OrderedDemote2To(kShorts, codes(i, Whole{}), codes(i + kLanes, Whole{}));
  };
  int64_t done = 0;
  for (; done + (4 * kLanes) <= count; done += 4 * kLanes) {
    hn::StoreU(hn::OrderedDemote2To(kBytes, pair(done), pair(done + (2 * kLanes))), kBytes,
               to + done);
  }
  for_each_vector(count - done, [=](int64_t i, auto lanes) HWY_ATTR {
    store(hn::DemoteTo(hn::Rebind<uint8_t, Floats>(), codes(done + i, lanes)), to + done + i,
          lanes);
  });
}

}  // namespace narrowcast::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "kernels/dispatch.h"

namespace narrowcast::kernels {

HWY_EXPORT(widen_run);
HWY_EXPORT(narrow_run);
HWY_EXPORT(quantize_run);
HWY_EXPORT(range_of_run);
HWY_EXPORT(extremes_of_run);
HWY_EXPORT(quantize_covered_run);

namespace {

constexpr int64_t kGrain = 8192;
constexpr double kElementCost = 0.15;

template <class From, class To, class Parameter>
Tensor map_runs(const Tensor& x, DType dtype, ThreadPool& pool,
                void (*run)(Parameter, const From*, To*, int64_t), Parameter parameter) {
  const Dims order = memory_order(x);
  const Tensor dense = dense_in_order(x, order);
  Tensor result = empty_in_order(dtype, x.shape(), order);
  pool.run_ranges(x.size(), kGrain, kElementCost, [&](int64_t begin, int64_t end) {
    const void* from = dense.data() + (begin * size_of(x.dtype()));
    void* to = result.mutable_data() + (begin * size_of(dtype));
    run(parameter, static_cast<const From*>(from), static_cast<To*>(to), end - begin);
  });
  return result;
}

// The layout of `x`, but with one image after another.
Dims image_by_image(const Tensor& x) {
  Dims order = memory_order(x);
  auto* const batch = std::find(order.begin(), order.end(), 0);
  std::rotate(order.begin(), batch, batch + 1);
  return order;
}

// Calls `visit(image, first, count)` for runs of elements, none of which spans two images.
template <class Visit>
void for_runs_of_images(const Tensor& x, ThreadPool& pool, const Visit& visit) {
  pool.run_ranges(x.size(), kGrain, kElementCost, [&](int64_t begin, int64_t end) {
    const int64_t length = x.size() / x.shape()[0];
    for (int64_t image = begin / length; begin < end; begin = ++image * length) {
      visit(image, begin, std::min(end, (image + 1) * length) - begin);
    }
  });
}

}  // namespace

Tensor widen(const Tensor& x, ThreadPool& pool) {
  return map_runs(x, DType::kF32, pool, NARROWCAST_DISPATCH(widen_run), x.dtype());
}

Tensor narrow(const Tensor& x, DType to, ThreadPool& pool) {
  return map_runs(x, to, pool, NARROWCAST_DISPATCH(narrow_run), to);
}

std::pair<float, float> range_of(const float* from, int64_t count) {
  return NARROWCAST_DISPATCH(range_of_run)(from, count);
}

void quantize(Quantization map, const float* from, uint8_t* to, int64_t count) {
  NARROWCAST_DISPATCH(quantize_run)(map, from, to, count);
}

std::array<Tensor, 3> quantize_tensor(const Tensor& x, ThreadPool& pool) {
  const Tensor dense = dense_in_order(x, memory_order(x));
  std::mutex mutex;
  float low = 0;
  float high = 0;
  const int64_t share = std::max(kGrain, (x.size() / pool.size()) + 1);
  pool.run_ranges(x.size(), share, kElementCost, [&](int64_t begin, int64_t end) {
    const auto part = range_of(dense.data<float>() + begin, end - begin);
    const std::scoped_lock lock(mutex);
    low = std::min(low, part.first);
    high = std::max(high, part.second);
  });
  const Quantization map = Codec(kDynamicUint8).map_for(low, high);
  return {map_runs(dense, DType::kU8, pool, quantize, map), Tensor::scalar(map.scale),
          Tensor::scalar(static_cast<uint8_t>(map.zero_point))};
}

std::array<Tensor, 3> quantize_rows(const Tensor& x, ThreadPool& pool) {
  const Tensor dense = dense_in_order(x, Dims::range(0, x.rank()));
  Shape shape = x.shape();
  const RowRounding rounding{kUint8Rows, shape.empty() ? 1 : std::exchange(shape.back(), 1)};
  const Tensor scales = Tensor::empty(DType::kF32, shape);
  const int64_t stride = rounding.row_bytes();
  const Tensor codes = Tensor::empty(DType::kU8, {scales.size(), stride});
  const Patches rows{.data = dense.data(), .rows = scales.size(), .row_stride = rounding.length};
  const double row_cost = 2 * kElementCost * static_cast<double>(stride);
  pool.run_ranges(
      rows.rows, (kGrain / (stride + 1)) + 1, row_cost, [&](int64_t begin, int64_t end) {
        rounding.round(rows.slice(begin, end - begin), codes.mutable_data() + (begin * stride),
                       stride, scales.mutable_data<float>() + begin, nullptr);
      });
  return {reshaped(sliced(codes, 1, 0, rounding.length), x.shape()), scales,
          Tensor::scalar(static_cast<uint8_t>(Codec(kUint8Rows).zero_point()))};
}

Tensor find_extremes(const Tensor& x, ThreadPool& pool) {
  const Tensor dense = dense_in_order(x, image_by_image(x));
  Tensor extremes = no_extremes(x.shape()[0]);
  for_runs_of_images(x, pool, [&](int64_t image, int64_t first, int64_t count) {
    extremes_in(extremes)[image].include(
        NARROWCAST_DISPATCH(extremes_of_run)(dense.data<float>() + first, count));
  });
  return extremes;
}

std::array<Tensor, 3> quantize_images(const Tensor& x, ThreadPool& pool) {
  const Tensor dense = dense_in_order(x, image_by_image(x));
  return quantize_images(dense, find_extremes(dense, pool), pool);
}

std::array<Tensor, 3> quantize_images(const Tensor& x, const Tensor& extremes, ThreadPool& pool) {
  static const Codec codec(kUint8Images);
  const Dims order = image_by_image(x);
  const Tensor dense = dense_in_order(x, order);
  const Shape shape = Shape{x.shape()[0]} + Shape::filled(x.rank() - 1, 1);
  const Tensor codes = empty_in_order(DType::kU8, x.shape(), order);
  const Tensor scales = Tensor::empty(DType::kF32, shape);
  const Tensor zero_points = Tensor::empty(DType::kU8, shape);
  for (int64_t image = 0; image < shape[0]; ++image) {
    const Extremes& range = extremes_in(extremes)[image];
    const Quantization map = codec.map_for(range.low(), range.high());
    scales.mutable_data<float>()[image] = map.scale;
    zero_points.mutable_data<uint8_t>()[image] = static_cast<uint8_t>(map.zero_point);
  }
  for_runs_of_images(x, pool, [&](int64_t image, int64_t first, int64_t count) {
    NARROWCAST_DISPATCH(quantize_covered_run)
    ({scales.data<float>()[image], zero_points.data<uint8_t>()[image]}, dense.data<float>() + first,
     codes.mutable_data<uint8_t>() + first, count);
  });
  return {codes, scales, zero_points};
}

}  // namespace narrowcast::kernels
#endif
