#pragma once

#include "narrowcast/tensor.h"

namespace narrowcast {

/// A transform of `length` points along the second-to-last axis. The last axis holds the real part
/// and perhaps the imaginary one. Missing input points are zero, and so are results past `length`.
struct FourierTransform {
  int64_t length;
  bool inverse;
  /// One for each point that is read, and for each that is written.
  Tensor input_gains;
  Tensor output_gains;

  /// Whether the point at half the length is written, and has no imaginary part. Rounding would
  /// leave one of either sign, which turns its phase right round.
  bool has_real_middle(const Tensor& x, const Tensor& result) const {
    return x.shape().back() == 1 && result.shape().back() == 2 && length % 2 == 0 &&
           output_gains.size() > length / 2;
  }

  FourierTransform adjoint() const { return {length, !inverse, output_gains, input_gains}; }
};

}  // namespace narrowcast
