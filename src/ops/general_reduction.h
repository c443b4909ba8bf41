#pragma once

#include "ops/expansion.h"

// oneDNN's reduction, made of ONNX's operators. Fast mode fuses it, and what elementwise work
// follows it, into one kernel.
namespace narrowcast::ops {

struct GeneralReduction {
  enum class Algorithm : uint8_t {
    kSum,
    kMul,
    kMean,
    kMax,
    kMin,
    /// With S the sum of |x|^p: max(S, eps)^(1/p), (S + eps)^(1/p), and the same without the root.
    kNormMax,
    kNormSum,
    kNormPowerMax,
    kNormPowerSum,
  };
  /// From oneDNN's name, such as "norm_lp_max".
  static Algorithm algorithm_named(std::string_view name);

  Algorithm algorithm = Algorithm::kSum;
  double p = 1;
  double eps = 0;

  bool is_norm() const { return algorithm >= Algorithm::kNormMax; }
  /// Why it cannot reduce elements of `dtype`, if it cannot.
  std::optional<std::string> obstacle(DType dtype) const;
  /// The axes stay, with size one. The result is fp32, or fp64 for integers, which so stay exact.
  Term apply(Term x, const Dims& axes) const;
};

/// |x|^p, and its inverse.
Term lp_power(Term x, double p);
Term lp_root(Term sum, double p);

/// A float as `dtype`: rounded to the nearest, ties to even, and for an integer type clamped.
Term rounded_to(Term x, DType dtype);

}  // namespace narrowcast::ops
