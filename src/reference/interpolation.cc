#include "reference/interpolation.h"

#include <cmath>

#include "base/errors.h"
#include "base/poller.h"
#include "reference/scalar.h"
#include "tensor/copy.h"
#include "tensor/views.h"

namespace narrowcast::reference {
namespace {

template <class T>
void take_largest(const T* pixels, int64_t channels, std::span<const Tap> taps, T* results) {
  std::fill_n(results, channels, taps.empty() ? 0 : -std::numeric_limits<T>::infinity());
  for (const auto& [pixel, weight] : taps) {
    for (int64_t i = 0; i < channels; ++i) {
      results[i] = kMaximum(results[i], static_cast<T>(weight) * pixels[(pixel * channels) + i]);
    }
  }
}

}  // namespace

double cubic_weight(double distance, double a) {
  const double d = std::abs(distance);
  if (d <= 1) return ((((a + 2) * d) - (a + 3)) * d * d) + 1;
  return d < 2 ? a * (d - 1) * (d - 2) * (d - 2) : 0;
}

Tensor Interpolation::apply(const Tensor& x, const Shape& shape, ThreadPool& pool) const {
  if (shape.contains(0)) return Tensor::empty(x.dtype(), shape);
  if (x.size() == 0) fail("cannot sample an empty input {}", to_string(x.shape()));
  const Dims order = axis_last(x.rank(), 1);
  Tensor pixels = as_real(x);
  if (!permuted(pixels, order).is_contiguous()) {
    const Tensor given = std::exchange(pixels, empty_in_order(pixels.dtype(), x.shape(), order));
    copy(given, pixels, pool);
  }
  const Tensor result = empty_in_order(pixels.dtype(), shape, order);
  const int64_t channels = shape[1];
  visit_real(result.dtype(), [&]<class T>() {
    const double cost = 50 + static_cast<double>(channels);
    pool.run_ranges(result.size() / channels, 128, cost, [&](int64_t begin, int64_t end) {
      Taps room(1);
      Poller poller;
      for (int64_t pixel = begin; pixel < end; ++pixel) {
        const std::span<const Tap> taps = find_taps(pixel, room);
        poller.advance(std::ssize(taps) * channels);
        (takes_largest ? take_largest<T> : mix<T>)(pixels.data<T>(), channels, taps,
                                                   result.mutable_data<T>() + (pixel * channels));
      }
    });
  });
  return as_type(result, x.dtype());
}

Tensor Interpolation::adjoint(const Tensor& x, const Tensor& of_result) const {
  const Dims order = axis_last(x.rank(), 1);
  const Tensor pixels = permuted(x, order).contiguous(DType::kF64);
  const Tensor given = permuted(of_result, order).contiguous();
  const Tensor result = Tensor::zeros(DType::kF64, pixels.shape());
  const int64_t channels = x.shape()[1];
  Taps room(1);
  for (int64_t pixel = 0; pixel < given.size() / channels; ++pixel) {
    const std::span<const Tap> taps = find_taps(pixel, room);
    for (int64_t channel = 0; channel < channels && !taps.empty(); ++channel) {
      const auto place = [&](const Tap& tap) { return (tap.pixel * channels) + channel; };
      const auto term = [&](const Tap& tap) {
        return tap.weight * pixels.data<double>()[place(tap)];
      };
      std::span<const Tap> used = taps;
      if (takes_largest) used = {std::ranges::max_element(used, {}, term), 1};
      for (const Tap& tap : used) {
        result.mutable_data<double>()[place(tap)] +=
            tap.weight * given.data<double>()[(pixel * channels) + channel];
      }
    }
  }
  return permuted(result, inverse_permutation(order));
}

}  // namespace narrowcast::reference
