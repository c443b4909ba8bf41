#include "analysis/error_meter.h"

#include <array>

#include "tensor/reader.h"
#include "tensor/views.h"

namespace narrowcast::analysis {
namespace {

// Several sums at once, so that none waits for the one before. Of use only if all is finite.
Difference finite_difference(const double* got, const double* reference, int64_t count) {
  constexpr int64_t kLanes = 8;
  std::array<double, kLanes> errors{};
  std::array<double, kLanes> sizes{};
  std::array<double, kLanes> peaks{};
  const auto add = [&](int64_t lane, int64_t i) {
    errors[lane] += (got[i] - reference[i]) * (got[i] - reference[i]);
    sizes[lane] += reference[i] * reference[i];
    peaks[lane] = std::max(peaks[lane], std::abs(reference[i]));
  };
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    for (int64_t lane = 0; lane < kLanes; ++lane) add(lane, i + lane);
  }
  for (; i < count; ++i) add(0, i);
  Difference all;
  for (int64_t lane = 0; lane < kLanes; ++lane)
    all.merge({{errors[lane], sizes[lane]}, peaks[lane]});
  return all;
}

Difference element_difference(double got, double reference) {
  if (!std::isfinite(reference))
    return {.misses_specials = got != reference && !(std::isnan(got) && std::isnan(reference))};
  if (!std::isfinite(got)) return {.peak = std::abs(reference), .overflows = true};
  return finite_difference(&got, &reference, 1);
}

}  // namespace

void Difference::merge(const Difference& other) {
  squares.merge(other.squares);
  peak = std::max(peak, other.peak);
  overflows |= other.overflows;
  misses_specials |= other.misses_specials;
}

Difference difference_of(const Tensor& got, const Tensor& reference) {
  constexpr int64_t kBlock = 512;
  const Dims order = memory_order(reference);
  const std::array readers{Reader(permuted(got, order)), Reader(permuted(reference, order))};
  double scratch[2][kBlock];
  Difference all;
  for (int64_t first = 0; first < got.size(); first += kBlock) {
    const int64_t count = std::min(kBlock, got.size() - first);
    const double* a = readers[0].read(first, count, scratch[0]);
    const double* b = readers[1].read(first, count, scratch[1]);
    if (const Difference block = finite_difference(a, b, count);
        std::isfinite(block.squares.error)) {
      all.merge(block);
    } else {
      for (int64_t i = 0; i < count; ++i) all.merge(element_difference(a[i], b[i]));
    }
  }
  return all;
}

void ErrorMeter::add(const Tensor& got, const Tensor& reference) {
  if (got.shape() != reference.shape() || is_float(got.dtype()) != is_float(reference.dtype())) {
    sums_.error = INFINITY;
    return;
  }
  elements_ += static_cast<double>(got.size());
  discrete_ = !is_float(reference.dtype());
  if (discrete_) {
    const std::vector<int64_t> a = got.to_vector<int64_t>();
    const std::vector<int64_t> b = reference.to_vector<int64_t>();
    for (size_t i = 0; i < a.size(); ++i) sums_.merge({a[i] != b[i] ? 1. : 0., 1});
    return;
  }
  const Difference difference = difference_of(got, reference);
  sums_.merge(difference.squares);
  if (difference.overflows || difference.misses_specials) sums_.error = INFINITY;
}

double ErrorMeter::error() const {
  const double ratio = Term{sums_.error, sums_.size > 0 ? sums_.size : elements_}.ratio();
  return discrete_ ? ratio : std::sqrt(ratio);
}

}  // namespace narrowcast::analysis
