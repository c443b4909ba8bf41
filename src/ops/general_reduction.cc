#include "ops/general_reduction.h"

#include <fmt/ranges.h>

#include <cmath>

#include "base/errors.h"
#include "formats/elements.h"

namespace narrowcast::ops {
namespace {

// In the order of the algorithms.
constexpr std::string_view kNames[] = {"sum",
                                       "mul",
                                       "mean",
                                       "max",
                                       "min",
                                       "norm_lp_max",
                                       "norm_lp_sum",
                                       "norm_lp_power_p_max",
                                       "norm_lp_power_p_sum"};
constexpr Op kPlainOps[] = {Op::ReduceSum, Op::ReduceProd, Op::ReduceMean, Op::ReduceMax,
                            Op::ReduceMin};

// The exponent is fp64, as a third in fp32 would cost a root several units in the last place.
Term raised(Term x, double exponent) {
  return x.apply(Op::Pow, {{x.builder, x.builder->scalar(exponent, DType::kF64)}});
}

}  // namespace

GeneralReduction::Algorithm GeneralReduction::algorithm_named(std::string_view name) {
  const auto* found = std::ranges::find(kNames, name);
  if (found == std::end(kNames)) {
    fail("there is no algorithm {}; expected one of {}", in_quotes(name), fmt::join(kNames, ", "));
  }
  return static_cast<Algorithm>(found - std::begin(kNames));
}

std::optional<std::string> GeneralReduction::obstacle(DType dtype) const {
  if (!is_float(dtype) && !is_byte(dtype) && dtype != DType::kI32) {
    return fmt::format("the source is {}; expected a float type, int32, int8 or uint8",
                       name_of(dtype));
  }
  if (!is_norm()) return std::nullopt;
  if (!is_float(dtype)) return fmt::format("a norm needs floats, not {}", name_of(dtype));
  if (p < 1 || !std::isfinite(p))
    return fmt::format("a norm needs a finite p of at least 1, not {}", p);
  return std::nullopt;
}

Term GeneralReduction::apply(Term x, const Dims& axes) const {
  if (const std::optional<std::string> reason = obstacle(x.dtype())) fail("{}", *reason);
  const DType dtype = is_half(x.dtype()) || x.dtype() == DType::kF32 ? DType::kF32 : DType::kF64;
  // A high power leaves fp32's range long before its root does.
  const Term wide = x.cast(is_norm() && p != 1 && p != 2 ? DType::kF64 : dtype);
  const auto reduce = [&](Op op, Term terms) {
    return terms.apply(op, {x.ints({axes.begin(), axes.end()})}, {{"noop_with_empty_axes", 1}});
  };
  if (!is_norm()) return reduce(kPlainOps[static_cast<size_t>(algorithm)], wide);
  const Term sum = reduce(Op::ReduceSum, lp_power(wide, p));
  const bool floors = algorithm == Algorithm::kNormMax || algorithm == Algorithm::kNormPowerMax;
  const Term guarded = floors ? sum.apply(Op::Max, {sum.scalar(eps)}) : sum + eps;
  return (algorithm <= Algorithm::kNormSum ? lp_root(guarded, p) : guarded).cast(dtype);
}

Term lp_power(Term x, double p) {
  if (p == 2) return x * x;
  return p == 1 ? x.apply(Op::Abs) : raised(x.apply(Op::Abs), p);
}

Term lp_root(Term sum, double p) {
  if (p == 2) return sum.apply(Op::Sqrt);
  return p == 1 ? sum : raised(sum, 1 / p);
}

Term rounded_to(Term x, DType dtype) {
  if (!is_float(x.dtype())) fail("the value is {}; expected a float type", name_of(x.dtype()));
  if (is_float(dtype)) return x.cast(dtype);
  if (is_byte(dtype)) {
    // Rounding fp64 to fp32 first could make a tie of what is not one.
    const Term real = (x.dtype() == DType::kF64 ? x.apply(Op::Round) : x).cast(DType::kF32);
    return real.apply(Op::QuantizeLinear,
                      {real.scalar(1), {x.builder, x.builder->scalar(0, dtype)}});
  }
  if (dtype != DType::kI32) {
    fail("the result cannot be {}; expected a float type, int32, int8 or uint8", name_of(dtype));
  }
  // Only fp64 holds both ends of the range.
  const Term whole = x.apply(Op::Round).cast(DType::kF64);
  const Limits limits = limits_of(dtype);
  return whole.apply(Op::Clip, {whole.scalar(limits.lowest), whole.scalar(limits.highest)})
      .cast(dtype);
}

}  // namespace narrowcast::ops
