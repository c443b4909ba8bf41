#include <cmath>
#include <numbers>

#include "base/errors.h"
#include "ops/expansion.h"
#include "ops/registry.h"

namespace narrowcast::ops {
namespace {

// exp(x) - 1, in a form that does not cancel near zero. Rounding must not take it below -1.
Term exp_minus_one(Term x) {
  return max((x * 0.5).apply(Op::Tanh) * (x.apply(Op::Exp) + 1), x.scalar(-1));
}

// log(1 + x) for x from 0 to 1, corrected by what the sum has lost. Unlike Log1p, it fuses whole.
Term log_one_plus(Term x) {
  const Term sum = x + 1;
  return sum.apply(Op::Log) + ((x - (sum + -1)) / sum);
}

Term unit_ramp(Term x, double slope, double offset) { return clamped(x * slope + offset, 0, 1); }

void relu(Expansion& e) { e.result(max(e.input(0), e.input(0).scalar(0))); }

void expand_clip(Expansion& e) {
  Term x = e.input(0);
  if (e.input(1)) x = max(x, e.input(1));
  if (e.input(2)) x = min(x, e.input(2));
  e.result(x);
}

void leaky(Expansion& e) {
  const Term x = e.input(0);
  const Term slope = e.input(1) ? e.input(1) : x.scalar(e.attributes().real("alpha", 0.01F));
  const Term positive = max(x, x.scalar(0));
  e.result(positive + min(x, x.scalar(0)) * slope);
}

void elu(Expansion& e) {
  const Term x = e.input(0);
  const Term below = exp_minus_one(min(x, x.scalar(0))) * e.attributes().real("alpha", 1);
  e.result(max(x, x.scalar(0)) + below);
}

void celu(Expansion& e) {
  const Term x = e.input(0);
  const Term alpha = x.scalar(e.attributes().real("alpha", 1));
  e.result(max(x, x.scalar(0)) + exp_minus_one(min(x, x.scalar(0)) / alpha) * alpha);
}

void selu(Expansion& e) {
  const Term x = e.input(0);
  const Term below = exp_minus_one(min(x, x.scalar(0))) * e.attributes().real("alpha", 1.6732632F);
  e.result((max(x, x.scalar(0)) + below) * e.attributes().real("gamma", 1.050701F));
}

// tanh(log(1 + p)) is q / (q + 2), where q = p (p + 2). Past x = 20 it is 1 even in FP64.
void mish(Expansion& e) {
  const Term x = e.input(0);
  const Term p = min(x, x.scalar(20)).apply(Op::Exp);
  const Term q = p * (p + 2);
  e.result(x * (q / (q + 2)));
}

void swish(Expansion& e) {
  const Term x = e.input(0);
  const float alpha = e.attributes().real("alpha", 1);
  e.result(x * (alpha == 1 ? x : x * alpha).apply(Op::Sigmoid));
}

// The gate is the first operand.
template <Op Activation>
void gated(Expansion& e) {
  e.result(e.input(0).apply(Activation, {}, e.attributes()) * e.input(1));
}

void expand_expm1(Expansion& e) { e.result(exp_minus_one(e.input(0))); }

// Kahan's form: the quotient makes up for the rounding of 1 + x.
void expand_log1p(Expansion& e) {
  const Term x = e.input(0);
  const Term sum = x + 1;
  const auto is = [&](double value) { return sum.apply(Op::Equal, {x.scalar(value)}); };
  e.result(where(is(1).apply(Op::Or, {is(INFINITY)}), x, sum.apply(Op::Log) * (x / (sum + -1))));
}

void softsign(Expansion& e) { e.result(e.input(0) / (e.input(0).apply(Op::Abs) + 1)); }

void thresholded_relu(Expansion& e) {
  const Term x = e.input(0);
  const Term passes = x.apply(Op::Greater, {x.scalar(e.attributes().real("alpha", 1))});
  e.result(where(passes, x, x.scalar(0)));
}

// Shrink's threshold and bias are fractional even for an integer input.
Term as_float(Term x) { return is_float(x.dtype()) ? x : x.cast(DType::kF64); }

void shrink(Expansion& e) {
  const Term x = as_float(e.input(0));
  const float bound = e.attributes().real("lambd", 0.5F);
  const float bias = e.attributes().real("bias", 0);
  const Term above = where(x.apply(Op::Greater, {x.scalar(bound)}), x + -bias, x.scalar(0));
  e.result(where(x.apply(Op::Less, {x.scalar(-bound)}), x + bias, above).cast(e.input(0).dtype()));
}

void is_infinite(Expansion& e) {
  const Term x = as_float(e.input(0));
  const auto detects = [&](std::string_view sign, double infinity) {
    return x.apply(Op::Equal, {x.scalar(e.attributes().flag(sign, true) ? infinity : NAN)});
  };
  e.result(
      detects("detect_positive", INFINITY).apply(Op::Or, {detects("detect_negative", -INFINITY)}));
}

void bitwise_not(Expansion& e) {
  const Term x = e.input(0);
  const Tensor ones = Tensor::scalar(int64_t{-1}).contiguous(x.dtype());
  e.result(x.apply(Op::BitwiseXor, {{x.builder, x.builder->constant(ones)}}));
}

void hard_sigmoid(Expansion& e) {
  e.result(
      unit_ramp(e.input(0), e.attributes().real("alpha", 0.2F), e.attributes().real("beta", 0.5F)));
}

void hard_swish(Expansion& e) { e.result(e.input(0) * unit_ramp(e.input(0), 1.0 / 6, 0.5)); }

void gelu(Expansion& e) {
  const Term x = e.input(0);
  const std::string_view form = e.attributes().text("approximate", "none");
  Term odd;
  if (form == "none") {
    odd = (x * std::sqrt(0.5)).apply(Op::Erf);
  } else if (form == "tanh") {
    odd = ((x + x * x * x * 0.044715) * std::sqrt(2 / std::numbers::pi)).apply(Op::Tanh);
  } else {
    fail("approximate {} is not none or tanh", in_quotes(form));
  }
  e.result(x * ((odd + 1) * 0.5));
}

// log(1 + exp(x)), in a form that cannot overflow.
void softplus(Expansion& e) {
  const Term x = e.input(0);
  const Term tail = log_one_plus(x.apply(Op::Abs).apply(Op::Neg).apply(Op::Exp));
  e.result(max(x, x.scalar(0)) + tail);
}

template <Op Binary>
Term fold_inputs(const Expansion& e) {
  Term result = e.input(0);
  for (size_t i = 1; i < e.node().inputs.size(); ++i) result = result.apply(Binary, {e.input(i)});
  return result;
}

template <Op Binary>
void variadic(Expansion& e) {
  e.result(fold_inputs<Binary>(e));
}

void mean(Expansion& e) {
  const Term sum = fold_inputs<Op::Add>(e);
  e.result(sum / sum.scalar(static_cast<double>(e.node().inputs.size())));
}

constexpr Definition kActivationExpansions[] = {
    expanded(Op::Relu, relu),
    expanded(Op::Clip, expand_clip),
    expanded(Op::LeakyRelu, leaky),
    expanded(Op::PRelu, leaky),
    expanded(Op::Elu, elu),
    expanded(Op::Celu, celu),
    expanded(Op::Selu, selu),
    expanded(Op::Mish, mish),
    expanded(Op::Swish, swish),
    expanded(Op::SwiGLU, gated<Op::Swish>),
    expanded(Op::GeGLU, gated<Op::Gelu>),
    expanded(Op::Expm1, expand_expm1),
    expanded(Op::Log1p, expand_log1p),
    expanded(Op::Softsign, softsign),
    expanded(Op::ThresholdedRelu, thresholded_relu),
    expanded(Op::Shrink, shrink),
    expanded(Op::IsInf, is_infinite),
    expanded(Op::BitwiseNot, bitwise_not),
    expanded(Op::HardSigmoid, hard_sigmoid),
    expanded(Op::HardSwish, hard_swish),
    expanded(Op::Gelu, gelu),
    expanded(Op::Softplus, softplus),
    expanded(Op::Max, variadic<Op::Maximum>),
    expanded(Op::Min, variadic<Op::Minimum>),
    expanded(Op::Sum, variadic<Op::Add>),
    expanded(Op::Mean, mean),
};

}  // namespace

std::span<const Definition> activation_expansions() { return kActivationExpansions; }

}  // namespace narrowcast::ops
