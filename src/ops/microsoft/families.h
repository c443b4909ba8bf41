#pragma once

#include "ops/dynamic_quantization.h"
#include "ops/registry.h"

// ONNX Runtime's own operators, as its CPU kernels compute them. Import has checked their operands'
// types and refused what is left out here: see onnx_io/other_domains.cc.
namespace narrowcast::ops::microsoft {

std::span<const Definition> attention_expansions();
std::span<const Definition> block_expansions();
std::span<const Definition> forerunner_expansions();
std::span<const Definition> fused_expansions();
std::span<const Definition> group_query_expansions();
std::span<const Definition> normalization_expansions();
std::span<const Definition> quantized_expansions();

/// `x` plus `bias`, which may be absent.
inline Term with_bias(Term x, Term bias) { return bias ? x + bias : x; }

/// The exact product of the codes, scaled.
Term integer_product(const Quantized& a, const Quantized& b);

}  // namespace narrowcast::ops::microsoft
