#include "ops/attention.h"

#include <cfloat>

#include "base/errors.h"
#include "formats/elements.h"
#include "ops/microsoft/families.h"

namespace narrowcast::ops::microsoft {
namespace {

// The key padding mask, true for real keys, as [batch, 1, queries or 1, keys].
Term unpadded_keys(Term mask, const Heads& heads) {
  const std::optional<int64_t> rank = mask.rank();
  if (!rank) fail("a mask whose rank is not known is not supported");
  if (*rank < 1 || *rank > 3) fail("a mask of rank {} is not supported; expected 1 to 3", *rank);
  if (*rank > 1) {
    return mask.apply(Op::Greater, {mask.scalar(0)})
        .unsqueezed(*rank == 2 ? ir::Ints{1, 2} : ir::Ints{1});
  }
  // A vector starts with each row's end. If it is twice as long as the batch, their starts follow.
  const Term bounds = mask.cast(DType::kI64).reshaped({-1, 1, 1, 1});
  const Term batch = heads.queries.size_along(0);
  const Term has_starts = mask.size_along(0).apply(Op::Equal, {batch * 2}).cast(DType::kI64);
  const auto rows_from = [&](Term first) {
    return bounds.apply(Op::Gather, {count_up_to(batch) + first});
  };
  const Term places = count_up_to(heads.keys.size_along(2));
  const Term before_end = places.apply(Op::Less, {rows_from(batch.ints({0}))});
  const Term starts = rows_from(batch * has_starts) * has_starts;
  return before_end.apply(Op::And, {places.apply(Op::GreaterOrEqual, {starts})});
}

// The causal mask, aligned so that the last query sees every key.
Term earlier_keys(const Heads& heads, Term past) {
  const Term count = heads.queries.size_along(2);
  const Term total = heads.keys.size_along(2);
  const Term numbers = count_up_to(count).unsqueezed({1}) + 1;
  const Term ends = past ? numbers + past.size_along(2) : numbers;
  const Term is_last = numbers.apply(Op::Equal, {count});
  return count_up_to(total).apply(Op::Less, {where(is_last, total, ends)});
}

// Masks here are finite, so a query that sees nothing but padding still attends to that.
Scoring scoring_of(const Expansion& e, const Heads& heads, Term mask, Term past, Term bias) {
  const Term like = heads.queries;
  const auto finite = [&](double value) {
    return like.scalar(std::max(value, limits_of(like.dtype()).lowest));
  };
  Scoring scoring{.scale = scale_unless_zero(e)};
  Term hiding = like.scalar(0);
  if (mask) {
    const Term filler = finite(e.attributes().real("mask_filter_value", -10000));
    hiding = where(unpadded_keys(mask, heads), hiding, filler);
  }
  const bool causal = e.attributes().flag("unidirectional");
  if (causal) hiding = where(earlier_keys(heads, past), hiding, finite(-FLT_MAX));
  if (mask || causal) scoring.biases.push_back(hiding);
  if (bias) scoring.biases.push_back(bias);
  return scoring;
}

// Attention over `projected`, whose last axis holds the queries, keys and values in turn. `past`
// and the second result stack the keys and the values.
void attend_to_self(Expansion& e, Term projected, Term mask, Term past, Term bias) {
  const int64_t count = head_count(e, "num_heads");
  Heads heads;
  if (const auto* sizes = e.attributes().find<ir::Ints>("qkv_hidden_sizes")) {
    const auto is_size = [](int64_t size) { return size > 0 && size <= INT32_MAX; };
    if (sizes->size() != 3 || !std::ranges::all_of(*sizes, is_size)) {
      fail("qkv_hidden_sizes must hold three sizes");
    }
    const int64_t keys = (*sizes)[0];
    const int64_t values = keys + (*sizes)[1];
    const int64_t end = agreed_size(values + (*sizes)[2], projected.known_size(-1),
                                    "the sum of qkv_hidden_sizes and the columns of the weights");
    heads = {split_heads(projected.slice(2, 0, keys), count),
             split_heads(projected.slice(2, keys, values), count),
             split_heads(projected.slice(2, values, end), count)};
  } else {
    heads = split_packed_heads(projected, count, count);
  }
  Term past_keys;
  if (past) {
    past = past.with_rank(5);
    past_keys = past.slice(0, 0, 1).squeezed({0});
    heads.keys = after_past(past_keys, heads.keys);
    heads.values = after_past(past.slice(0, 1, 2).squeezed({0}), heads.values);
  }
  e.result(merge_heads(attend(heads, scoring_of(e, heads, mask, past_keys, bias)).result));
  if (e.wants(1)) e.result(concat({heads.keys.unsqueezed({0}), heads.values.unsqueezed({0})}, 0));
}

void attention(Expansion& e) {
  const Term projected = e.input(0).with_rank(3).apply(Op::MatMul, {e.input(1).with_rank(2)});
  attend_to_self(e, with_bias(projected, e.input(2)), e.input(3), e.input(4), e.input(5));
}

void quantized_attention(Expansion& e) {
  const Term projected = integer_product({e.input(0).with_rank(3), e.input(3), e.input(6)},
                                         {e.input(1).with_rank(2), e.input(4), e.input(7)});
  attend_to_self(e, projected + e.input(2), e.input(5), e.input(8), {});
}

// Part `index` of a tensor of [batch, length, heads, parts, size], with its heads merged.
Term packed_part(Term packed, int64_t index) {
  return packed.with_rank(5).slice(3, index, index + 1).reshaped({0, 0, -1});
}

Heads multi_head_operands(const Expansion& e) {
  const int64_t count = head_count(e, "num_heads");
  Heads merged{e.input(0), e.input(1), e.input(2)};
  if (!merged.keys) {
    if (merged.values) fail("value cannot be given without key");
    merged = {packed_part(e.input(0), 0), packed_part(e.input(0), 1), packed_part(e.input(0), 2)};
  } else if (!merged.values) {
    merged = {e.input(0), packed_part(e.input(1), 0), packed_part(e.input(1), 1)};
  }
  // The bias has a part each for the queries, keys and values. Cached keys and values already
  // include theirs.
  const Term bias = e.input(3);
  const auto by_head = [&](Term x, int64_t part) {
    if (part > 0 && x.rank() == 4) return x;
    if (!bias) return split_heads(x, count);
    const Term first = merged.queries.size_along(2) * static_cast<double>(part);
    return split_heads(x + bias.apply(Op::Slice, {first, first + x.size_along(2)}), count);
  };
  return {by_head(merged.queries, 0), by_head(merged.keys, 1), by_head(merged.values, 2)};
}

void multi_head_attention(Expansion& e) {
  if (!e.input(6) != !e.input(7)) fail("past_key and past_value go together");
  Heads heads = multi_head_operands(e);
  heads.keys = after_past(e.input(6), heads.keys);
  heads.values = after_past(e.input(7), heads.values);
  Scoring scoring = scoring_of(e, heads, e.input(4), e.input(6), e.input(5));
  if (e.wants(3)) scoring.reported = Scores::kBiased;
  const auto [result, scores] = attend(heads, scoring);
  e.result(merge_heads(result));
  e.result(heads.keys);
  e.result(heads.values);
  e.result(scores);
}

constexpr Definition kAttentionExpansions[] = {
    expanded(Op::MsAttention, attention),
    expanded(Op::MsQAttention, quantized_attention),
    expanded(Op::MsMultiHeadAttention, multi_head_attention),
};

}  // namespace

std::span<const Definition> attention_expansions() { return kAttentionExpansions; }

}  // namespace narrowcast::ops::microsoft
