#include <cmath>

#include "base/errors.h"
#include "ops/attention.h"
#include "ops/registry.h"

namespace narrowcast::ops {
namespace {

enum Operand : uint8_t { kQueries, kKeys, kValues, kMask, kPastKeys, kPastValues, kKeyLengths };

// True if the heads of `x` lie side by side in its last axis. Where its rank is not known, that is
// assumed if the node counts the heads, and checked when it runs.
bool has_merged_heads(const Expansion& e, Term x, std::string_view count) {
  return x.rank().value_or(e.attributes().integer(count, 0) > 0 ? 3 : 4) == 3;
}

// A mask that is shorter than the keys hides the rest, unless it has one entry for all.
Term bias_from_mask(Term mask, const Heads& heads) {
  const Term bias = mask.dtype() == DType::kBool ? hiding_all_but(mask, heads.queries)
                                                 : mask.cast(heads.queries.dtype());
  if (bias.rank() == 0) return bias;
  const int64_t given = bias.known_size(-1);
  if (given != kDynamic && given == heads.keys.known_size(2)) return bias;
  const Term size = bias.size_along(-1);
  const Term none = bias.ints({0});
  const Term missing = max(heads.keys.size_along(2) - size, none);
  const Term broadcasts = size.apply(Op::Equal, {bias.ints({1})});
  return bias.padded(-1, none, where(broadcasts, none, missing), -INFINITY);
}

// How far a query sees to one side, if there is a limit.
std::optional<double> window_size(const Expansion& e, std::string_view side) {
  const int64_t size = e.attributes().integer(side, -1);
  if (size < -1) fail("{} cannot be {}", side, size);
  if (size == -1) return std::nullopt;
  return std::min(static_cast<double>(size), 0x1p50);  // So that no position overflows.
}

// The mask that follows from positions alone: causality, the window and the cache's length. Absent
// if all keys are visible.
Term visible_keys(const Expansion& e, const Heads& heads) {
  const bool causal = e.attributes().flag("is_causal");
  const std::optional<double> left = window_size(e, "left_window_size");
  const std::optional<double> right = window_size(e, "right_window_size");
  Term end = e.input(kKeyLengths) ? e.input(kKeyLengths).reshaped({-1, 1, 1, 1}) : Term{};
  Term position;
  if (causal || left || right) {
    const Term count = heads.queries.size_along(2);
    position = count_up_to(count).unsqueezed({1});
    if (e.input(kPastKeys)) position = position + e.input(kPastKeys).size_along(2);
    // In a padded cache, align the last query with the last key that is not padding.
    if (end) position = position + (end - count);
  }
  if (causal) {
    end = position + 1;
  } else if (right) {
    end = end ? min(end, position + (*right + 1)) : position + (*right + 1);
  }
  if (!end && !left) return {};
  const Term keys = count_up_to(heads.keys.size_along(2));
  const Term early_enough = end ? keys.apply(Op::Less, {end}) : Term{};
  if (!left) return early_enough;
  const Term late_enough = keys.apply(Op::GreaterOrEqual, {position + -*left});
  return early_enough ? early_enough.apply(Op::And, {late_enough}) : late_enough;
}

Scoring scoring_of(const Expansion& e, const Heads& heads) {
  const ir::Attributes& attributes = e.attributes();
  Scoring scoring{
      .softcap = attributes.real("softcap", 0),
      .may_hide_all = e.input(kMask) || e.input(kKeyLengths) || window_size(e, "left_window_size"),
      .softmax_type = attributes.dtype("softmax_precision", DType::kF16)};
  if (!is_float(scoring.softmax_type)) fail("softmax_precision must be a floating-point type");
  if (const auto* scale = attributes.find<float>("scale")) scoring.scale = *scale;
  const int64_t mode = attributes.integer("qk_matmul_output_mode", 0);
  if (mode < 0 || mode > 3) fail("qk_matmul_output_mode is {}; expected 0 to 3", mode);
  if (e.wants(3)) scoring.reported = static_cast<Scores>(mode);
  Term bias = e.input(kMask) ? bias_from_mask(e.input(kMask), heads) : Term{};
  if (const Term visible = visible_keys(e, heads)) {
    const Term hiding = hiding_all_but(visible, heads.queries);
    bias = bias ? bias + hiding : hiding;
  }
  if (bias) scoring.biases = {bias};
  return scoring;
}

void attention(Expansion& e) {
  if (!e.input(kPastKeys) != !e.input(kPastValues)) fail("past_key and past_value go together");
  if (e.input(kPastKeys) && e.input(kKeyLengths)) fail("nonpad_kv_seqlen cannot go with past_key");
  const bool merged = has_merged_heads(e, e.input(kQueries), "q_num_heads");
  const auto by_head = [&](Operand operand, std::string_view count) {
    const Term x = e.input(operand);
    return merged ? split_heads(x, head_count(e, count)) : x.with_rank(4);
  };
  const Heads heads{by_head(kQueries, "q_num_heads"),
                    after_past(e.input(kPastKeys), by_head(kKeys, "kv_num_heads")),
                    after_past(e.input(kPastValues), by_head(kValues, "kv_num_heads"))};
  const auto [result, scores] = attend(heads, scoring_of(e, heads));
  e.result(merged ? merge_heads(result) : result);
  e.result(heads.keys);
  e.result(heads.values);
  e.result(scores);
}

// Without `positions`, the tables have a row for each token.
Term rotary(const Expansion& e, Term x, Term cosines, Term sines, Term positions) {
  const int64_t width = e.attributes().integer("rotary_embedding_dim", 0);
  if (width < 0 || width % 2 != 0) fail("rotary_embedding_dim cannot be {}", width);
  const auto rows = [&](Term table) {
    return positions ? table.apply(Op::Gather, {positions}) : table;
  };
  return rotated(x, {rows(cosines), rows(sines), e.attributes().flag("interleaved"),
                     width > 0 ? x.ints({width}) : Term{}});
}

void rotary_embedding(Expansion& e) {
  const Term x = e.input(0);
  const bool merged = has_merged_heads(e, x, "num_heads");
  const Term by_head = merged ? split_heads(x, head_count(e, "num_heads")) : x.with_rank(4);
  const Term turned = rotary(e, by_head, e.input(1), e.input(2), e.input(3));
  e.result(merged ? merge_heads(turned) : turned);
}

// ONNX Runtime's may be given only the first position, and may leave the tables to size the heads.
void microsoft_rotary_embedding(Expansion& e) {
  Term x = e.input(0);
  Term positions = e.input(1);
  if (positions.rank().value_or(2) < 2) {
    positions = positions.reshaped({1, 1}) + count_up_to(x.size_along(-2));
  }
  const bool merged = x.rank() != 4;
  if (merged && (e.attributes().flag("num_heads") || e.attributes().flag("rotary_embedding_dim"))) {
    x = split_heads(x, head_count(e, "num_heads"));
  } else if (merged) {
    const Term shape = concat({x.ints({0, 0, -1}), e.input(2).size_along(1) * 2}, 0);
    x = x.with_rank(3).reshaped(shape).transposed({0, 2, 1, 3});
  }
  const Term turned = rotary(e, x, e.input(2), e.input(3), positions);
  e.result(merged ? merge_heads(turned) : turned);
}

constexpr Definition kAttentionExpansions[] = {
    expanded(Op::Attention, attention, Role::kProduct),
    expanded(Op::RotaryEmbedding, rotary_embedding),
    expanded(Op::MsRotaryEmbedding, microsoft_rotary_embedding),
};

}  // namespace

std::span<const Definition> attention_expansions() { return kAttentionExpansions; }

}  // namespace narrowcast::ops
