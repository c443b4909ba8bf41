#pragma once

#include <random>

#include "narrowcast/kernel_check.h"
#include "ops/layout.h"

namespace narrowcast::harness {

using ir::Op;
using ops::Term;

/// A well-formed problem that is not run.
class Refusal : public std::runtime_error {
 public:
  Refusal(KernelResult::State verdict, const std::string& reason)
      : runtime_error(reason), state(verdict) {}

  KernelResult::State state;
};

/// An element passes if it is within any of these of the reference, rounded to the result's type.
struct Tolerance {
  /// Relative, in units of the result type's epsilon.
  double epsilons = 1;
  double relative = 0;
  double absolute = 0;
  /// Absolute, as a share of the largest element.
  double of_peak = 0;
};

struct Rules {
  /// Whether negative results may be clamped to zero. More zeros are then allowed before a problem
  /// counts as MISTRUSTED.
  bool rectifies = false;
  /// Whether the reference rounds after each step, as post-ops are defined to.
  bool stepwise = false;
};

/// A graph for fast mode, and one for precise mode that leaves out the last rounding.
struct Trial {
  ir::Module tested;
  ir::Module reference;
  std::vector<Tensor> inputs;
  Tolerance tolerance;
  Rules rules;
  double operations = 0;
  /// Zeros that pad the results' blocks.
  int64_t padding = 0;
};

/// From benchdnn's name, such as "s8". It is kNone for those that no kernel here takes.
DType parse_type(std::string_view name);
/// Source, weights and destination, from one name or three.
std::array<DType, 3> parse_types(std::string_view names);

/// How to generate an input. Its elements are small multiples of `unit`, so sums are exact in any
/// order.
struct Fill {
  int64_t most = 4;
  double unit = 1;
  bool signs = true;
  /// The share of the elements that are not `neutral`.
  double density = 1;
  double neutral = 0;
  /// Added to all.
  double offset = 0;
  /// Use powers of two from 2^-most to 2^most, whose products are exact in any order.
  bool powers = false;
};

/// Builds a Trial.
class TrialBuilder {
 public:
  // NOLINTNEXTLINE(bugprone-random-generator-seed): a failure must come back when it is run again.
  TrialBuilder() = default;
  TrialBuilder(const TrialBuilder&) = delete;
  TrialBuilder& operator=(const TrialBuilder&) = delete;

  Rules& rules() { return trial_.rules; }
  Tolerance& tolerance() { return trial_.tolerance; }

  Tensor filled(DType dtype, const Shape& shape, const Fill& fill);
  /// The padding of a blocked layout is filled too, so that a kernel which reads it fails.
  Term input(DType dtype, const Shape& shape, const Fill& fill,
             const ops::Layout& layout = ops::Layout("x"));
  Term constant(Tensor tensor);

  /// Adds a result, as `dtype`.
  void output(Term value, DType dtype, const ops::Layout& layout = ops::Layout("x"));
  Trial finish(double operations);

 private:
  struct Output {
    ir::ValueId value;
    DType dtype;
    ops::Layout layout;
  };

  Trial trial_;
  ops::Builder builder_{trial_.tested};
  std::vector<Output> outputs_;
  std::minstd_rand random_;
};

}  // namespace narrowcast::harness
