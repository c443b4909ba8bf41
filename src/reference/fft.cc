#include "reference/fft.h"

#include <bit>
#include <numbers>

#include "base/poller.h"

namespace narrowcast::reference {
namespace {

constexpr int64_t kRadices[] = {4, 2, 3, 5, 7};

// Avoids std::complex's slow handling of infinities.
Complex times(Complex a, Complex b) {
  return {(a.real() * b.real()) - (a.imag() * b.imag()),
          (a.real() * b.imag()) + (a.imag() * b.real())};
}

Complex times_minus_i(Complex a) { return {a.imag(), -a.real()}; }

// exp(-2 pi i k / n), exact at the quarter turns.
Complex root_of_unity(int64_t k, int64_t n) {
  const double rest = static_cast<double>(4 * k % n) / static_cast<double>(n);
  Complex root = std::polar(1.0, -std::numbers::pi / 2 * rest);
  for (int64_t turn = 0; turn < 4 * k / n; ++turn) root = times_minus_i(root);
  return root;
}

// The transform of a few points, whose roots of unity are `roots`.
template <size_t Radix>
std::array<Complex, Radix> butterfly(const std::array<Complex, Radix>& x,
                                     const std::array<Complex, Radix>& roots) {
  if constexpr (Radix == 2) {
    return {x[0] + x[1], x[0] - x[1]};
  } else if constexpr (Radix == 4) {
    const Complex odd = times_minus_i(x[1] - x[3]);
    return {(x[0] + x[2]) + (x[1] + x[3]), (x[0] - x[2]) + odd, (x[0] + x[2]) - (x[1] + x[3]),
            (x[0] - x[2]) - odd};
  } else {
    // Points j and Radix - j meet conjugate roots, and so do results k and Radix - k.
    std::array<Complex, Radix> y{x[0]};
#pragma GCC unroll 8
    for (size_t k = 1; k <= Radix / 2; ++k) {
      y[0] += x[k] + x[Radix - k];
      Complex even = x[0];
      Complex odd;
#pragma GCC unroll 8
      for (size_t j = 1; j <= Radix / 2; ++j) {
        even += (x[j] + x[Radix - j]) * roots[j * k % Radix].real();
        odd += (x[j] - x[Radix - j]) * roots[j * k % Radix].imag();
      }
      y[k] = even - times_minus_i(odd);
      y[Radix - k] = even + times_minus_i(odd);
    }
    return y;
  }
}

// One pass of Stockham's algorithm, which splits each of `count` interleaved transforms into Radix
// shorter ones and needs no reordering at the end.
template <size_t Radix>
void split(const Complex* from, Complex* to, int64_t length, int64_t count, const Complex* roots) {
  const int64_t apart = length / static_cast<int64_t>(Radix);
  std::array<Complex, Radix> own_roots;
  for (size_t j = 0; j < Radix; ++j) own_roots[j] = roots[j * apart];
  for (int64_t first = 0; first < apart; first += count) {
    for (int64_t i = 0; i < count; ++i) {
      std::array<Complex, Radix> x;
#pragma GCC unroll 8
      for (size_t j = 0; j < Radix; ++j) x[j] = from[first + i + (j * apart)];
      const std::array<Complex, Radix> y = butterfly(x, own_roots);
      Complex* out = to + (first * Radix) + i;
      out[0] = y[0];
#pragma GCC unroll 8
      for (size_t k = 1; k < Radix; ++k) out[k * count] = times(y[k], roots[k * first]);
    }
  }
}

Tensor complex_zeros(int64_t count) { return Tensor::zeros(DType::kF64, {count, 2}); }

}  // namespace

Fft::Fft(int64_t length) : length_(length), roots_(complex_zeros(length)) {
  int64_t rest = length;
  for (const int64_t radix : kRadices) {
    for (; rest % radix == 0; rest /= radix) radices_.push_back(radix);
  }
  auto* roots = roots_.mutable_data<Complex>();
  Poller poller;
  if (rest == 1) {
    for (int64_t k = 0; k < length; ++k, poller.advance()) roots[k] = root_of_unity(k, length);
    return;
  }
  // Bluestein's algorithm: as jk = (j^2 + k^2 - (k - j)^2) / 2, the transform is a convolution.
  const auto size = static_cast<int64_t>(std::bit_ceil<uint64_t>((2 * length) - 1));
  inner_ = std::make_unique<Fft>(size);
  filter_ = complex_zeros(size);
  auto* filter = filter_.mutable_data<Complex>();
  for (int64_t k = 0, square = 0; k < length; square = (square + (2 * k++) + 1) % (2 * length)) {
    poller.advance();
    roots[k] = root_of_unity(square, 2 * length);
    filter[k] = filter[(size - k) % size] = std::conj(roots[k]) / static_cast<double>(size);
  }
  const Tensor scratch = complex_zeros(size);
  if (inner_->run(filter, scratch.mutable_data<Complex>()) != filter) filter_ = scratch;
}

Complex* Fft::run(Complex* data, Complex* scratch) const {
  if (inner_) return run_as_convolution(data, scratch);
  constexpr decltype(&split<2>) kPasses[] = {nullptr,  nullptr,  split<2>, split<3>,
                                             split<4>, split<5>, nullptr,  split<7>};
  int64_t count = 1;
  Poller poller;
  for (const int64_t radix : radices_) {
    poller.advance(length_);
    kPasses[radix](data, scratch, length_, count, roots_.data<Complex>());
    std::swap(data, scratch);
    count *= radix;
  }
  return data;
}

// The inverse transform is the forward one between two conjugations.
Complex* Fft::run_as_convolution(Complex* data, Complex* scratch) const {
  const auto* chirp = roots_.data<Complex>();
  for (int64_t k = 0; k < length_; ++k) data[k] = times(data[k], chirp[k]);
  std::fill(data + length_, data + buffer_size(), 0);
  if (inner_->run(data, scratch) != data) std::swap(data, scratch);
  for (int64_t k = 0; k < buffer_size(); ++k) {
    data[k] = std::conj(times(data[k], filter_.data<Complex>()[k]));
  }
  data = inner_->run(data, scratch);
  for (int64_t k = 0; k < length_; ++k) data[k] = times(std::conj(data[k]), chirp[k]);
  return data;
}

}  // namespace narrowcast::reference
