#include "base/errors.h"
#include "ops/microsoft/families.h"
#include "ops/shaping.h"

namespace narrowcast::ops::microsoft {
namespace {

float epsilon_of(const Expansion& e) {
  return e.attributes().real("epsilon",
                             e.node().op == Op::MsSimplifiedLayerNormalization ? 1e-5F : 1e-12F);
}

Term rms_norm(const Expansion& e, Term x, Term gain) {
  return x.apply(Op::RMSNormalization, {gain},
                 {{"axis", e.attributes().integer("axis", -1)}, {"epsilon", epsilon_of(e)}});
}

// The inverse RMS, an optional output meant for training. It is never a 16-bit float.
Term inverse_rms(const Expansion& e, Term x) {
  if (is_half(x.dtype())) x = x.cast(DType::kF32);
  const Term axes = x.axes_from(e.attributes().integer("axis", -1));
  return ((x * x).apply(Op::ReduceMean, {axes}) + epsilon_of(e))
      .apply(Op::Sqrt)
      .apply(Op::Reciprocal);
}

void simplified_norm(Expansion& e) {
  e.result(rms_norm(e, e.input(0), e.input(1)));
  if (e.wants(1)) e.result(inverse_rms(e, e.input(0)));
}

// Both skip norms add the bias first, so that a preceding MatMul can fuse both additions.
void skip_norm(Expansion& e) {
  const Term sum = with_bias(e.input(0), e.input(4)) + e.input(1);
  ValueIds results = e.builder().add({.op = Op::LayerNormalization,
                                      .inputs = {sum.id, e.input(2).id, e.input(3).id},
                                      .attributes = {{"epsilon", epsilon_of(e)}}},
                                     e.wants(1) || e.wants(2) ? 3 : 1);
  results.resize(3, kAbsent);
  for (const ValueId result : results) e.result({sum.builder, result});
  e.result(sum);
}

void skip_simplified_norm(Expansion& e) {
  const Term sum = with_bias(e.input(0), e.input(3)) + e.input(1);
  e.result(rms_norm(e, sum, e.input(2)));
  const Term inverse = e.wants(1) || e.wants(2) ? inverse_rms(e, sum) : Term{};
  e.result(e.wants(1) ? filled_like(inverse, inverse.scalar(0)) : Term{});
  e.result(inverse);
  e.result(sum);
}

// The number of ones in each row of the mask, or zeros without one.
Term token_counts(Term ids, Term mask) {
  if (!mask) return ids.scalar(0).apply(Op::Expand, {ids.size_along(0)});
  const Term ones = mask.apply(Op::Equal, {mask.scalar(1)}).cast(DType::kI32);
  return ones.apply(Op::ReduceSum, {ones.ints({1})}, {{"keepdims", 0}});
}

void embed_norm(Expansion& e) {
  enum Operand : uint8_t { kIds, kSegmentIds, kWords, kPlaces, kSegments, kGain, kShift, kMask };
  if (!e.input(kSegmentIds) != !e.input(kSegments)) {
    fail("segment_ids and segment_embedding go together");
  }
  // The quantised form ends with the five weights' scales, then their zero points.
  const bool quantized = e.node().op == Op::MsQEmbedLayerNormalization;
  const auto read = [&](Operand weights, Term rows = {}) {
    const Term x = rows ? e.input(weights).apply(Op::Gather, {rows}) : e.input(weights);
    if (!quantized) return x;
    if (!e.input(weights + 6)) fail("segment_embedding needs its scale");
    return x.apply(Op::DequantizeLinear, {e.input(weights + 6), e.input(weights + 11)});
  };
  const Term ids = e.input(kIds).with_rank(2);
  const Term given_places = quantized ? Term{} : e.input(kMask + 1);
  const Term words = read(kWords, ids);
  Term sum = words + read(kPlaces, given_places ? given_places : count_up_to(ids.size_along(1)));
  if (e.input(kSegments)) sum = sum + read(kSegments, e.input(kSegmentIds));
  e.result(
      sum.apply(Op::LayerNormalization, {read(kGain), read(kShift)}, {{"epsilon", epsilon_of(e)}}));
  e.result(e.wants(1) ? token_counts(ids, e.input(kMask)) : Term{});
  e.result(sum);
}

constexpr Definition kNormalizationExpansions[] = {
    expanded(Op::MsSimplifiedLayerNormalization, simplified_norm),
    expanded(Op::MsSkipLayerNormalization, skip_norm),
    expanded(Op::MsSkipSimplifiedLayerNormalization, skip_simplified_norm),
    expanded(Op::MsEmbedLayerNormalization, embed_norm),
    expanded(Op::MsQEmbedLayerNormalization, embed_norm),
};

}  // namespace

std::span<const Definition> normalization_expansions() { return kNormalizationExpansions; }

}  // namespace narrowcast::ops::microsoft
