#include "tosa/bounds.h"

#include <fmt/format.h>

#include <cmath>
#include <numbers>

#include "formats/elements.h"
#include "ops/builder.h"
#include "ops/tosa/tosa.h"
#include "reference/reference.h"
#include "tensor/views.h"
#include "tosa/dot_products.h"

namespace narrowcast::tosa {
namespace {

using ir::Op;
using Doubles = std::vector<double>;

constexpr Op kExactOnFloats[] = {
    Op::Identity,    Op::Reshape,     Op::TosaABS,    Op::TosaCLAMP,      Op::TosaMAX_POOL2D,
    Op::TosaMAXIMUM, Op::TosaMINIMUM, Op::TosaNEGATE, Op::TosaREDUCE_MAX, Op::TosaREDUCE_MIN,
};

Doubles operand(const Step& step, size_t index, const Tensor& reference) {
  return broadcast_to(step.operands[index], reference.shape()).to_vector<double>();
}

// `factor` times the type's epsilon, relative to `magnitude`, and at least `least` epsilons
// absolute.
double steps(const FloatFormat& format, double magnitude, double factor, double least = 0) {
  if (magnitude == 0 && !std::isfinite(factor)) return 0;
  const double size = std::max(std::abs(magnitude), format.smallest_normal);
  return std::ldexp(std::max(factor * size, least), -format.fraction_bits);
}

// EXP's error bound at zero, in epsilons.
double exp_base(DType dtype) { return dtype == DType::kF32 ? 3 : 1; }

// POW is held to the bounds of EXP and LOG, through which it may be computed.
double power_bound(DType dtype, double x, double y, double reference) {
  if (x == 0 || y == 0) return 0;
  const FloatFormat format(dtype);
  const double exponent = y * std::log(x);
  const double slack = steps(format, exponent, 5.5, 0.55 * std::abs(y));
  return (reference * std::expm1(slack)) +
         steps(format, reference, exp_base(dtype) + (2 * std::abs(exponent + slack)));
}

std::optional<double> magnitude_at(Op op, double x) {
  switch (op) {
    case Op::TosaEXP:
      return 2 * std::abs(x);
    case Op::TosaLOG:
      return 5;
    case Op::TosaSIGMOID:
      return 2 * (1 + std::abs(x));
    case Op::TosaTANH:
      return 8 * std::abs(x);
    case Op::TosaCOS:
      return 1 + std::abs(x);
    case Op::TosaSIN:
      return x;
    default:
      return std::nullopt;
  }
}

double function_bound(Op op, DType dtype, double reference, double magnitude) {
  const FloatFormat format(dtype);
  // The circular functions need only half of the fraction's bits.
  const double coarse = std::exp2(format.fraction_bits / 2.0);
  switch (op) {
    case Op::TosaEXP:
      return steps(format, reference, exp_base(dtype) + magnitude);
    case Op::TosaLOG:
      return steps(format, reference, magnitude, 0.5);
    case Op::TosaSIGMOID:
      return steps(format, reference, magnitude);
    case Op::TosaTANH:
      return steps(format, reference, (4 * exp_base(dtype)) + magnitude, 0.5);
    case Op::TosaCOS:
      return steps(format, magnitude, coarse);
    case Op::TosaSIN:
      return std::max(steps(format, magnitude, 2 * coarse),
                      std::numbers::pi * format.smallest_normal);
    default:
      return magnitude;
  }
}

double ulps_allowed(Op op, DType dtype) {
  if (op == Op::TosaERF) return 5;
  if (op == Op::TosaRSQRT) return 2;
  const bool may_truncate =
      dtype == DType::kBF16 && (op == Op::TosaADD || op == Op::TosaSUB || op == Op::TosaMUL);
  return op == Op::TosaRECIPROCAL || may_truncate ? 1 : 0.5;
}

Tolerance each(std::string rule, Doubles values, FunctionRef<double(double)> bound) {
  std::ranges::transform(values, values.begin(), bound);
  return {std::move(rule), std::move(values)};
}

Tolerance in_ulps(const Step& step, const Doubles& reference) {
  const FloatFormat format(step.dtype());
  const double count = ulps_allowed(step.node.op, step.dtype());
  Tolerance tolerance = each(fmt::format("{} ulp", count), reference, [&](double value) {
    if (!std::isnormal(value)) return 0.0;
    return std::ldexp(count * std::max(std::exp2(std::ilogb(value)), format.smallest_normal),
                      -format.fraction_bits);
  });
  // A cast between floats may round toward zero.
  const DType from = step.module.dtype(step.node.inputs[0]);
  if (step.node.op == Op::TosaCAST && (is_float(from) || is_minifloat(from))) tolerance.inward = 2;
  return tolerance;
}

}  // namespace

FloatFormat::FloatFormat(DType dtype)
    : largest(limits_of(dtype).highest),
      flushes_subnormals(is_float(dtype)),
      has_infinity(dtype != DType::kF8) {
  constexpr std::tuple<DType, int, int> kFormats[] = {{DType::kF32, 23, -126},
                                                      {DType::kBF16, 7, -126},
                                                      {DType::kF16, 10, -14},
                                                      {DType::kF8, 3, -6},
                                                      {DType::kF8E5, 2, -14}};
  for (const auto& [type, bits, exponent] : kFormats) {
    if (type != dtype) continue;
    fraction_bits = bits;
    smallest_normal = std::exp2(exponent);
  }
}

Tensor Step::evaluate(ThreadPool& pool) const {
  ir::Module alone;
  alone.fp8_is_float = true;
  ops::Builder builder(alone);
  ir::Node copy = node;
  for (size_t i = 0; i < operands.size(); ++i)
    copy.inputs[i] = operands[i] ? builder.constant(operands[i]) : ir::kAbsent;
  builder.add_output("", builder.add(std::move(copy), node.outputs.size())[output]);
  return reference::compile_precise(std::move(alone))->run({}, pool)[0];
}

bool is_exact(const ir::Module& module, const ir::Node& node) {
  if (!node.bodies.empty()) {
    return std::ranges::all_of(node.bodies, [&](const ir::Graph& body) {
      return std::ranges::all_of(body.nodes,
                                 [&](const ir::Node& inner) { return is_exact(module, inner); });
    });
  }
  const DType dtype = module.dtype(node.output());
  if (node.op == Op::TosaRESCALE)
    return node.attributes.integer("rounding_mode", 0) != ops::tosa::kInexactRound;
  return (!is_float(dtype) && !is_minifloat(dtype)) ||
         std::ranges::count(kExactOnFloats, node.op) > 0 ||
         ops::definition(node.op).role == ops::Role::kMovement;
}

Tensor bound_magnitudes(const Step& step, const Tensor& reference, ThreadPool& pool) {
  const Op op = step.node.op;
  if (is_dot_product(op)) return sum_of_magnitudes(step, pool);
  if (op != Op::TosaPOW && !magnitude_at(op, 0)) return {};
  Doubles values = operand(step, 0, reference);
  const Doubles exponents = op == Op::TosaPOW ? operand(step, 1, reference) : Doubles{};
  const Doubles results = reference.to_vector<double>();
  for (size_t i = 0; i < values.size(); ++i) {
    const std::optional<double> plain = magnitude_at(op, values[i]);
    values[i] = plain ? *plain : power_bound(step.dtype(), values[i], exponents[i], results[i]);
  }
  return Tensor::of(reference.shape(), values);
}

Tolerance tolerance_of(const Step& step, const Tensor& reference, ThreadPool& pool) {
  const Op op = step.node.op;
  const FloatFormat format(step.dtype());
  const Doubles results = reference.to_vector<double>();
  if (const Tensor magnitudes = bound_magnitudes(step, reference, pool)) {
    Doubles allowed = magnitudes.to_vector<double>();
    if (is_dot_product(op)) return dot_product_tolerance(step, std::move(allowed));
    for (size_t i = 0; i < allowed.size(); ++i)
      allowed[i] = function_bound(op, step.dtype(), results[i], allowed[i]);
    return {fmt::format("{}'s bound", name_of(op)), std::move(allowed)};
  }
  if (op == Op::TosaREDUCE_PRODUCT) {
    const auto factors =
        static_cast<double>(step.operands[0].size()) / static_cast<double>(reference.size());
    const double share = std::expm1(factors * std::log1p(std::ldexp(0.5, -format.fraction_bits)));
    return each(fmt::format("a product of {}", factors), results, [&](double value) {
      return share * std::max(std::abs(value), format.smallest_normal);
    });
  }
  if (op == Op::TosaRESIZE) {
    const double largest = largest_magnitude(step.operands[0]);
    const double bound = std::max(steps(format, largest, 20), 0.006 * largest);
    return {"RESIZE's bound", Doubles(results.size(), bound)};
  }
  return in_ulps(step, results);
}

}  // namespace narrowcast::tosa
