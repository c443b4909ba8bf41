#include "analysis/spectrum.h"

#include <bit>
#include <numbers>

#include "reference/fft.h"

namespace narrowcast::analysis {
namespace {

using reference::Complex;

// Hann windows of up to 1,024 points, a quarter apart. They start before the signal and end after
// it, so that every point has the same weight.
class ShortTimeTransform {
 public:
  explicit ShortTimeTransform(int64_t signal_length)
      : window_(std::min<size_t>(std::bit_floor(static_cast<size_t>(signal_length)), 1024)),
        fft_(points()),
        buffers_(2 * fft_.buffer_size()) {
    for (int64_t i = 0; i < points(); ++i) {
      const double turns = static_cast<double>(i) / static_cast<double>(points());
      window_[i] = std::pow(std::sin(std::numbers::pi * turns), 2);
    }
  }

  int64_t points() const { return std::ssize(window_); }
  int64_t bins() const { return (points() / 2) + 1; }
  int64_t hop() const { return points() / 4; }
  int64_t first_start() const { return hop() - points(); }

  std::vector<Complex> frame(std::span<const double> signal, int64_t start) {
    for (int64_t i = 0; i < points(); ++i)
      buffers_[i] = is_inside(signal, start + i) ? window_[i] * signal[start + i] : 0;
    const Complex* spectrum = run();
    return {spectrum, spectrum + bins()};
  }

  // Adds the gradient of the real part of a frame's product with `weights`.
  void add_adjoint(const std::vector<Complex>& weights, std::span<double> gradient, int64_t start) {
    std::fill(std::ranges::copy(weights, buffers_.begin()).out, buffers_.end(), 0);
    const Complex* by_point = run();
    for (int64_t i = 0; i < points(); ++i) {
      if (is_inside(gradient, start + i)) gradient[start + i] += window_[i] * by_point[i].real();
    }
  }

 private:
  static bool is_inside(std::span<const double> signal, int64_t index) {
    return index >= 0 && index < std::ssize(signal);
  }
  const Complex* run() { return fft_.run(buffers_.data(), buffers_.data() + fft_.buffer_size()); }

  std::vector<double> window_;
  reference::Fft fft_;
  std::vector<Complex> buffers_;
};

}  // namespace

Term spectral_distance(const Tensor& got, const Tensor& reference) {
  const int64_t length = row_length(reference.shape());
  const int64_t got_length = row_length(got.shape());
  const int64_t signals = reference.size() / length;
  if (got.rank() != reference.rank() || got.size() != signals * got_length) return {INFINITY, 1};
  std::vector<double> a = got.to_vector<double>();
  std::vector<double> b = reference.to_vector<double>();
  for (size_t i = 0; i < b.size() && got_length == length; ++i) {
    if (std::isnan(a[i]) && std::isnan(b[i])) a[i] = b[i] = 0;
  }
  ShortTimeTransform transform(length);
  Term sums;
  for (int64_t signal = 0; signal < signals; ++signal) {
    for (int64_t start = transform.first_start(); start < std::max(length, got_length);
         start += transform.hop()) {
      const auto x = transform.frame(std::span(a).subspan(signal * got_length, got_length), start);
      const auto y = transform.frame(std::span(b).subspan(signal * length, length), start);
      for (int64_t bin = 0; bin < transform.bins(); ++bin)
        sums.merge({std::pow(std::abs(x[bin]) - std::abs(y[bin]), 2), std::norm(y[bin])});
    }
  }
  return sums;
}

// A magnitude moves by the part of an error that is in phase with its bin.
std::vector<double> spectrum_probe(const Tensor& reference, Random& random) {
  const int64_t length = row_length(reference.shape());
  const std::vector<double> values = reference.to_vector<double>();
  std::vector<double> gradient(values.size());
  ShortTimeTransform transform(length);
  for (int64_t first = 0; first < reference.size(); first += length) {
    for (int64_t start = transform.first_start(); start < length; start += transform.hop()) {
      auto weights = transform.frame(std::span(values).subspan(first, length), start);
      const std::vector<double> signs = random_signs(transform.bins(), random);
      for (int64_t bin = 0; bin < transform.bins(); ++bin)
        weights[bin] = signs[bin] * std::polar(1.0, -std::arg(weights[bin]));
      transform.add_adjoint(weights, std::span(gradient).subspan(first, length), start);
    }
  }
  return gradient;
}

}  // namespace narrowcast::analysis
