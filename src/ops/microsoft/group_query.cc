#include "base/errors.h"
#include "ops/attention.h"
#include "ops/microsoft/families.h"

namespace narrowcast::ops::microsoft {
namespace {

enum Operand : uint8_t {
  kQueries,
  kKeys,
  kValues,
  kPastKeys,
  kPastValues,
  kLastPlaces,
  kTotal,
  kCosines,
  kSines,
  kPositions,
  kBias,
  kSinks,
};

Heads fresh_heads(const Expansion& e) {
  const int64_t queries = head_count(e, "num_heads");
  const int64_t keys = head_count(e, "kv_num_heads");
  if (!e.input(kKeys) != !e.input(kValues)) fail("key and value go together");
  if (!e.input(kPastKeys) != !e.input(kPastValues)) fail("past_key and past_value go together");
  if (!e.input(kKeys)) return split_packed_heads(e.input(kQueries), queries, keys);
  return {split_heads(e.input(kQueries), queries), split_heads(e.input(kKeys), keys),
          split_heads(e.input(kValues), keys)};
}

// Each row of the batch has its own length. Its new tokens follow its own past ones, or in a first
// prompt start at zero and may end in padding. The cache may be longer than any row.
class GroupQuery {
 public:
  GroupQuery(const Expansion& e, Term queries)
      : e_(e),
        count_(queries.size_along(2)),
        total_(e.input(kTotal).cast(DType::kI64).reshaped({1})),
        key_places_(count_up_to(total_)),
        // Gathering from 0 to total - 1 makes a position beyond the total length an error.
        lengths_(key_places_.apply(Op::Gather, {e.input(kLastPlaces).reshaped({-1, 1})}) + 1),
        places_(places_before(count_) + count_up_to(count_)) {}

  Rotation rotation() const {
    if (!e_.input(kCosines) || !e_.input(kSines)) fail("do_rotary needs cos_cache and sin_cache");
    Term positions = places_;
    if (const Term given = e_.input(kPositions)) {
      const Term from_first = given.with_rank(2).slice(0, 0, 1).slice(1, 0, 1) + places_;
      positions = where(total_.apply(Op::Equal, {count_}), from_first, given);
    }
    return {e_.input(kCosines).apply(Op::Gather, {positions}),
            e_.input(kSines).apply(Op::Gather, {positions}),
            e_.attributes().flag("rotary_interleaved"), e_.input(kCosines).size_along(1) * 2};
  }

  // Each row's part of `past`, then `fresh`, then zeros.
  Term cache(Term past, Term fresh) const {
    const Term count = fresh.size_along(2);
    const Term kept = places_before(count);
    Term sources = fresh.padded(2, count.ints({0}), count.ints({1}));
    // The past comes last, so that reading more of it than there is fails.
    if (past) sources = concat({sources, past.with_rank(4)}, 2);
    const Term places = past ? count_up_to(max(total_, past.size_along(2))) : key_places_;
    const Term chosen =
        where(places.apply(Op::Less, {kept}), places + (count + 1), min(places - kept, count));
    const Term each_head = chosen.unsqueezed({1, 3}).apply(
        Op::Expand, {count.ints({1, head_count(e_, "kv_num_heads"), 1, 1})});
    return sources.apply(Op::GatherND, {each_head}, {{"batch_dims", 2}});
  }

  Term in_use(Term x, int64_t axis) const {
    return x.apply(Op::Slice, {x.ints({0}), total_, x.ints({axis})});
  }

  Scoring scoring(Term like) const {
    const int64_t window = e_.attributes().integer("local_window_size", -1);
    const bool causal = e_.attributes().flag("causal", true);
    if (window != -1 && (window < 1 || !causal)) fail("local_window_size cannot be {}", window);
    const Term own_ends = places_.unsqueezed({1, 3}) + 1;
    const Term row_ends = lengths_.unsqueezed({1, 3});
    Term visible = key_places_.apply(Op::Less, {causal ? min(own_ends, row_ends) : row_ends});
    if (window != -1) {
      const Term starts = own_ends - like.ints({window});
      visible = visible.apply(Op::And, {key_places_.apply(Op::GreaterOrEqual, {starts})});
    }
    Scoring scoring{.scale = scale_unless_zero(e_),
                    .softcap = e_.attributes().real("softcap", 0),
                    .biases = {hiding_all_but(visible, like)},
                    .may_hide_all = window != -1};  // The window of padding may hold no token.
    if (e_.input(kBias)) scoring.biases.push_back(in_use(e_.input(kBias), -1));
    return scoring;
  }

  // A sink is one more key, with a given score and a value of zero.
  void add_sinks(Term sinks, Heads& heads, Scoring& scoring) const {
    const Term none = sinks.ints({0});
    const Term one = sinks.ints({1});
    heads.keys = heads.keys.padded(2, none, one);
    heads.values = heads.values.padded(2, none, one);
    for (Term& bias : scoring.biases) bias = bias.padded(-1, none, one);
    scoring.biases.push_back(sinks.reshaped({1, -1, 1, 1}).padded(3, total_, none));
    scoring.may_hide_all = false;
  }

 private:
  // How many tokens each row had before the last `count`.
  Term places_before(Term count) const { return max(lengths_ - count, count.ints({0})); }

  const Expansion& e_;
  Term count_;
  Term total_;
  Term key_places_;
  Term lengths_;  // [batch, 1]
  Term places_;   // Of the queries: [batch, count].
};

void group_query_attention(Expansion& e) {
  Heads heads = fresh_heads(e);
  const GroupQuery rows(e, heads.queries);
  if (e.attributes().flag("do_rotary")) {
    const Rotation rotation = rows.rotation();
    heads.queries = rotated(heads.queries, rotation);
    heads.keys = rotated(heads.keys, rotation);
  }
  const Term keys = rows.cache(e.input(kPastKeys), heads.keys);
  const Term values = rows.cache(e.input(kPastValues), heads.values);
  heads = {heads.queries, rows.in_use(keys, 2), rows.in_use(values, 2)};
  Scoring scoring = rows.scoring(heads.queries);
  if (e.input(kSinks) || e.attributes().integer("smooth_softmax", 0) == 1) {
    rows.add_sinks(e.input(kSinks) ? e.input(kSinks) : keys.scalar(0), heads, scoring);
  }
  e.result(merge_heads(attend(heads, scoring).result));
  e.result(keys);
  e.result(values);
}

constexpr Definition kGroupQueryExpansions[] = {
    expanded(Op::MsGroupQueryAttention, group_query_attention)};

}  // namespace

std::span<const Definition> group_query_expansions() { return kGroupQueryExpansions; }

}  // namespace narrowcast::ops::microsoft
