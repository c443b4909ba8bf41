#pragma once

#include <complex>
#include <memory>
#include <vector>

#include "narrowcast/tensor.h"

namespace narrowcast::reference {

using Complex = std::complex<double>;

/// The forward discrete Fourier transform of one length, in n log n steps whatever its factors.
class Fft {
 public:
  explicit Fft(int64_t length);

  /// The number of elements in each of run's buffers.
  int64_t buffer_size() const { return inner_ ? inner_->length_ : length_; }

  /// Transforms the first elements of `data`. Returns whichever buffer holds the result.
  Complex* run(Complex* data, Complex* scratch) const;

 private:
  Complex* run_as_convolution(Complex* data, Complex* scratch) const;

  int64_t length_;
  std::vector<int64_t> radices_;
  /// The roots of unity; for a convolution, the chirp.
  Tensor roots_;
  /// For a length with a large prime factor: a longer transform, and the filter's spectrum.
  std::unique_ptr<Fft> inner_;
  Tensor filter_;
};

}  // namespace narrowcast::reference
