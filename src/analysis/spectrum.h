#pragma once

#include "analysis/comparison.h"
#include "analysis/term.h"

// Sound is compared by the magnitudes of its short-time Fourier transform, as an ear does not hear
// a slow drift of phase. Each row of a tensor is one signal.
namespace narrowcast::analysis {

/// Shorter signals have no spectrum to speak of.
inline constexpr int64_t kShortestSignal = 16;

/// The sums of squares of the magnitudes' differences, and of the reference's magnitudes. Where the
/// lengths differ, the shorter signal ends in silence.
Term spectral_distance(const Tensor& got, const Tensor& reference);

/// A random gradient whose covariance is half the Hessian of the first sum.
std::vector<double> spectrum_probe(const Tensor& reference, Random& random);

}  // namespace narrowcast::analysis
