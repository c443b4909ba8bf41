#pragma once

#include "ops/expansion.h"

// Dynamic quantisation: over the range that a tensor has in each run.
namespace narrowcast::ops {

/// Codes with their scale, and a zero point that may be absent.
struct Quantized {
  Term codes;
  Term scale;
  Term zero_point;
};

inline Quantized dynamically_quantized(Term x) {
  const ValueIds parts = x.builder->add({.op = Op::DynamicQuantizeLinear, .inputs = {x.id}}, 3);
  return {{x.builder, parts[0]}, {x.builder, parts[1]}, {x.builder, parts[2]}};
}

/// Fake-quantises `x`: quantises it dynamically and dequantises it.
inline Term dynamically_fake_quantized(Term x) {
  const auto [codes, scale, zero_point] = dynamically_quantized(x);
  return codes.apply(Op::DequantizeLinear, {scale, zero_point});
}

}  // namespace narrowcast::ops
