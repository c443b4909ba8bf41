#include <cmath>
#include <numbers>

#include "base/errors.h"
#include "ops/expansion.h"
#include "ops/registry.h"

namespace narrowcast::ops {
namespace {

Term is_negative(Term x) { return x.apply(Op::Less, {x.scalar(0)}); }

Term unit_ramp(Term x, double slope, double offset) {
  return min(max(x * slope + offset, x.scalar(0)), x.scalar(1));
}

void relu(Expansion& e) { e.result(max(e.input(0), e.input(0).scalar(0))); }

void clip(Expansion& e) {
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
  const Term below = (x.apply(Op::Exp) + -1) * e.attributes().real("alpha", 1);
  e.result(where(is_negative(x), below, x));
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
  const Term tail = (x.apply(Op::Abs).apply(Op::Neg).apply(Op::Exp) + 1).apply(Op::Log);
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

constexpr Definition kExpansions[] = {
    expanded(Op::Relu, relu),
    expanded(Op::Clip, clip),
    expanded(Op::LeakyRelu, leaky),
    expanded(Op::PRelu, leaky),
    expanded(Op::Elu, elu),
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

std::span<const Definition> activation_expansions() { return kExpansions; }

}  // namespace narrowcast::ops
