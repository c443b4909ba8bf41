#pragma once

#include <optional>

#include "formats/quantization.h"
#include "rewrite/rewriter.h"

// Small matchers that the fusions share.
namespace narrowcast::passes {

/// The elements of a constant, also where they are kept narrow behind a Cast or a Dequantize.
/// Absent for any other value. For biases and the like, not for weights.
Tensor small_constant(const Rewriter& rw, ValueId value);

/// The value of a constant of one element that adds no axes to `beside` when they broadcast.
std::optional<double> scalar_beside(const Rewriter& rw, ValueId value, ValueId beside);

/// The other operand and the scalar, if one operand of a binary node is a scalar constant.
std::optional<std::pair<ValueId, double>> split_scalar(const Rewriter& rw, const Node* node);

/// How closely exporters write their constants.
inline constexpr double kAsExported = 1e-6;
bool is_about(double value, double expected, double tolerance = kAsExported);

/// A value as `coefficient` times the product of `factors`, found through the multiplications and
/// the divisions by scalars that only it reads.
struct Monomial {
  double coefficient = 1;
  ValueIds factors;
  /// How many nodes were taken apart to find them.
  int depth = 0;
};
Monomial monomial_of(const Rewriter& rw, ValueId value);
/// The same for a node that is not yet emitted. It has no factors unless it is such a node.
Monomial monomial_of(const Rewriter& rw, const Node& node);

/// The map of a Quantize or Dequantize between fp32 and kStaticUint8, if it is constant.
std::optional<Quantization> constant_map(const Module& module, const Node* node);

/// True if an operand is absent, or is known to have one element.
bool is_single(const Module& module, ValueId value);

/// True if `axis` is the last of `value`.
bool is_last_axis(const Module& module, ValueId value, int64_t axis);

}  // namespace narrowcast::passes
