#include "reference/resize.h"

#include <cmath>

#include "formats/elements.h"
#include "ops/registry.h"
#include "reference/families.h"
#include "reference/interpolation.h"
#include "reference/map.h"
#include "tensor/copy.h"
#include "tensor/views.h"

// Along each axis a Resize is a product with a sparse matrix.
namespace narrowcast::reference {
namespace {

// Calls `make(input, inner, taps, output)` for each run of `inner` results along a row-major axis.
template <class T, class Make>
void filter_rows(const Tensor& x, int64_t axis, const Filter& filter, const Tensor& result,
                 ThreadPool& pool, const Make& make) {
  const int64_t inner = x.shape().from(axis + 1).elements();
  const int64_t block = x.shape()[axis] * inner;
  const int64_t grain = (4096 / inner) + 1;
  const auto rows = [&](int64_t begin, int64_t end) {
    const T* in = x.data<T>() + (begin / filter.size() * block);
    T* out = result.mutable_data<T>() + (begin * inner);
    for (int64_t i = begin % filter.size(); begin++ < end; out += inner) {
      make(in, inner, filter[i], out);
      if (++i < filter.size()) continue;
      i = 0;
      in += block;
    }
  };
  pool.run_ranges(result.size() / inner, grain, static_cast<double>(inner), rows);
}

Tensor resize_axis(const Tensor& x, int64_t axis, const Filter& filter, bool nearest,
                   ThreadPool& pool) {
  Shape shape = x.shape();
  shape[axis] = filter.size();
  const Tensor result = Tensor::empty(x.dtype(), shape);
  if (nearest) {
    visit_bits(x.dtype(), [&]<class T>() {
      filter_rows<T>(x, axis, filter, result, pool,
                     [](const T* in, int64_t inner, std::span<const Tap> taps, T* out) {
                       const T* from = in + (taps.empty() ? 0 : taps[0].pixel * inner);
                       inner == 1 ? void(*out = *from) : void(std::copy_n(from, inner, out));
                     });
    });
  } else {
    visit_real(x.dtype(), [&]<class T>() {
      filter_rows<T>(x, axis, filter, result, pool,
                     [](const T* in, int64_t inner, std::span<const Tap> taps, T* out) {
                       mix(in, inner, taps, out);
                     });
    });
  }
  return result;
}

// It keeps its operand's layout.
void resize(const Call& call) {
  const Tensor& given = call.input(0);
  const Shape shape = ops::result_shape(call.query());
  // A result that cannot be held is refused here, before any filter is made.
  call.outputs[0] = Tensor::empty(given.dtype(), shape);
  if (call.outputs[0].size() == 0) return;
  call.outputs[0] = {};
  const bool nearest = call.attributes().text("mode", "nearest") == "nearest";
  const Dims order = memory_order(given);
  Tensor x = permuted(nearest ? given : as_real(given), order).contiguous();
  const Tensor filler =
      Tensor::scalar(call.attributes().real("extrapolation_value", 0)).contiguous(x.dtype());
  std::vector<std::pair<int64_t, int64_t>> outside;
  for (int64_t place = x.rank() - 1; place >= 0; --place) {
    const ops::Sampling sampling = ops::sampling(call.query(), order[place]);
    if (sampling.changes_nothing()) continue;
    const Filter filter(call.attributes(), sampling, x.shape()[place]);
    x = resize_axis(x, place, filter, nearest, call.pool);
    for (int64_t i = 0; i < filter.size(); ++i) {
      if (filter[i].empty()) outside.emplace_back(place, i);
    }
  }
  for (const auto& [place, index] : outside) fill(selected(x, place, index), filler);
  if (!nearest && !is_float(given.dtype())) {
    const Limits limits = limits_of(given.dtype());
    x = map_elements<double, 1>(
        std::array{&std::as_const(x)}, given.dtype(), call.pool,
        [&](double y) { return std::clamp(std::nearbyint(y), limits.lowest, limits.highest); });
  }
  call.outputs[0] = permuted(as_type(x, given.dtype()), inverse_permutation(order));
}

Tensor resize_adjoint(const Call& call, size_t index, const Tensor& of_result) {
  if (index > 0) return {};
  Tensor adjoint = of_result;
  for (int64_t axis = 0; axis < adjoint.rank(); ++axis) {
    const ops::Sampling sampling = ops::sampling(call.query(), axis);
    if (sampling.changes_nothing()) continue;
    const int64_t length = call.input(0).shape()[axis];
    const Filter filter(call.attributes(), sampling, length);
    const Dims order = axis_last(adjoint.rank(), axis);
    const Tensor rows = permuted(adjoint, order).contiguous();
    const Tensor result = Tensor::zeros(DType::kF64, adjoint.shape().without(axis) + Shape{length});
    for (int64_t i = 0; i < rows.size(); ++i) {
      double* row = result.mutable_data<double>() + (i / filter.size() * length);
      for (const auto& [pixel, weight] : filter[i % filter.size()]) {
        row[pixel] += weight * rows.data<double>()[i];
      }
    }
    adjoint = permuted(result, inverse_permutation(order));
  }
  return adjoint;
}

constexpr Entry kResizeKernels[] = {{Op::Resize, resize, resize_adjoint}};

}  // namespace

std::span<const Entry> resize_kernels() { return kResizeKernels; }

}  // namespace narrowcast::reference
