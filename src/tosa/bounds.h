#pragma once

#include "base/thread_pool.h"
#include "ir/module.h"

// How far TOSA lets an implementation's float results lie from those in FP64.
namespace narrowcast::tosa {

/// The limits of a float type.
struct FloatFormat {
  explicit FloatFormat(DType dtype);

  int fraction_bits = 0;
  double smallest_normal = 0;
  double largest = 0;
  bool flushes_subnormals = false;
  bool has_infinity = false;
};

/// One result of a TOSA node, with its operands in FP64. An absent operand is no tensor.
struct Step {
  const ir::Module& module;
  const ir::Node& node;
  size_t output;
  std::vector<Tensor> operands;

  DType dtype() const { return module.dtype(node.output(output)); }
  /// The result in precise mode.
  Tensor evaluate(ThreadPool& pool) const;
};

/// True if every implementation must give the node the same results.
bool is_exact(const ir::Module& module, const ir::Node& node);

/// For each element, the quantity that the operator's bound grows with, which is what Arm's model
/// writes to its "bounds_" files. For a dot product it is the same sum over magnitudes. No tensor
/// if the bound follows from the result alone.
Tensor bound_magnitudes(const Step& step, const Tensor& reference, ThreadPool& pool);

/// The errors allowed in one result.
struct Tolerance {
  /// Such as "0.5 ulp".
  std::string rule;
  /// For each element, away from zero. If it is not finite, any value will do.
  std::vector<double> allowed;
  /// How many times as much is allowed toward zero.
  double inward = 1;
  /// For a dot product, the largest mean square of the errors as shares of those allowed.
  std::optional<double> mean_square;
};

/// For a node that is not exact.
Tolerance tolerance_of(const Step& step, const Tensor& reference, ThreadPool& pool);

}  // namespace narrowcast::tosa
