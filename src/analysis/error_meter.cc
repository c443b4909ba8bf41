#include "analysis/error_meter.h"

namespace narrowcast::analysis {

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
  const Tensor dense_got = got.contiguous(DType::kF64);
  const Tensor dense_reference = reference.contiguous(DType::kF64);
  for (int64_t i = 0; i < got.size(); ++i) {
    const double a = dense_got.data<double>()[i];
    const double b = dense_reference.data<double>()[i];
    if (std::isfinite(a) && std::isfinite(b)) {
      sums_.merge({(a - b) * (a - b), b * b});
    } else if (a != b && !(std::isnan(a) && std::isnan(b))) {
      sums_.error = INFINITY;
    }
  }
}

double ErrorMeter::error() const {
  const double ratio = Term{sums_.error, sums_.size > 0 ? sums_.size : elements_}.ratio();
  return discrete_ ? ratio : std::sqrt(ratio);
}

}  // namespace narrowcast::analysis
