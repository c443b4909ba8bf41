#include "ops/attention.h"

#include <cmath>

#include "base/errors.h"

namespace narrowcast::ops {
namespace {

Term swap_heads_and_length(Term x) { return x.transposed({0, 2, 1, 3}); }

// Gives tensors the axes [batch, key heads, query heads for each, rows, columns], so that
// broadcasting shares out the keys and nothing is repeated.
class Groups {
 public:
  explicit Groups(const Heads& heads) {
    const int64_t queries = heads.queries.known_size(1);
    const int64_t keys = heads.keys.known_size(1);
    const bool known = queries != kDynamic && keys != kDynamic;
    if (known && (keys == 0 || queries % keys != 0)) {
      fail("{} query heads cannot share {} key heads", queries, keys);
    }
    if (!known || (queries != keys && keys > 1)) count_ = heads.keys.size_along(1);
  }

  Term shared(Term x) const { return count_ ? x.unsqueezed({2}) : x; }

  // `x` has each query head, or one entry for all.
  Term split(Term x) const {
    if (x.rank() != 4) x = x.apply(Op::Expand, {x.ints({1, 1, 1, 1})}).with_rank(4);
    if (!count_ || x.known_size(1) == 1) return shared(x);
    const Term groups = min(x.size_along(1), count_);
    const Term each = x.size_along(1) / groups;
    return x.unsqueezed({1}).reshaped(concat({x.ints({0}), groups, each, x.ints({0, 0})}, 0));
  }

  Term joined(Term x) const {
    if (!count_) return x;
    const Term heads = x.size_along(1) * x.size_along(2);
    return x.reshaped(concat({x.ints({0, 1}), heads, x.ints({0, 0})}, 0)).squeezed({1});
  }

  Term transposed(Term x) const { return shared(x.transposed({0, 1, 3, 2})); }

 private:
  Term count_;
};

}  // namespace

int64_t head_count(const Expansion& e, std::string_view attribute) {
  if (!e.attributes().has(attribute)) fail("{} must be given", attribute);
  const int64_t count = e.attributes().integer(attribute, 0);
  if (count < 1 || count > 1 << 24) fail("{} cannot be {}", attribute, count);
  return count;
}

Term split_heads(Term x, int64_t heads) {
  x = x.with_rank(3);
  const int64_t width = x.known_size(2);
  if (width != kDynamic && (width == 0 || width % heads != 0)) {
    fail("{} channels cannot be divided into {} heads", width, heads);
  }
  return swap_heads_and_length(x.reshaped({0, 0, heads, width == kDynamic ? -1 : width / heads}));
}

Term merge_heads(Term x) {
  const int64_t width = Shape{x.known_size(1), x.known_size(3)}.elements();
  return swap_heads_and_length(x).reshaped({0, 0, width == kDynamic ? -1 : width});
}

Heads split_packed_heads(Term x, int64_t query_heads, int64_t key_heads) {
  const int64_t first_value = query_heads + key_heads;
  const Term all = split_heads(x, first_value + key_heads);
  return {all.slice(1, 0, query_heads), all.slice(1, query_heads, first_value),
          all.slice(1, first_value, first_value + key_heads)};
}

Term after_past(Term past, Term fresh) {
  return past ? concat({past.with_rank(4), fresh}, 2) : fresh;
}

std::optional<float> scale_unless_zero(const Expansion& e) {
  const float scale = e.attributes().real("scale", 0);
  return scale == 0 ? std::nullopt : std::optional(scale);
}

Term scaled_queries(Term queries, std::optional<float> scale) {
  if (scale) return queries * *scale;
  const int64_t size = queries.known_size(-1);
  if (size != kDynamic) return queries * (1 / std::sqrt(static_cast<double>(size)));
  const Term root = queries.size_along(-1).cast(queries.dtype()).apply(Op::Sqrt);
  return queries * root.apply(Op::Reciprocal);
}

Term hiding_all_but(Term visible, Term like) {
  return where(visible, like.scalar(0), like.scalar(-INFINITY));
}

Attended attend(const Heads& heads, const Scoring& scoring) {
  const Groups groups(heads);
  const DType dtype = heads.queries.dtype();
  Attended attended;
  const auto report = [&](Scores stage, Term scores) {
    if (scoring.reported == stage) attended.scores = groups.joined(scores);
  };
  const Term queries = scaled_queries(groups.split(heads.queries), scoring.scale);
  Term scores = queries.apply(Op::MatMul, {groups.transposed(heads.keys)});
  report(Scores::kRaw, scores);
  if (scoring.softcap > 0) {
    scores = (scores / scores.scalar(scoring.softcap)).apply(Op::Tanh) * scoring.softcap;
  }
  report(Scores::kCapped, scores);
  Term sees_nothing;
  for (const Term given : scoring.biases) {
    const Term bias = groups.split(given);
    scores = scores + bias;
    if (!scoring.may_hide_all || sees_nothing) continue;
    const Term highest = bias.apply(Op::ReduceMax, {bias.ints({-1})});
    sees_nothing = highest.apply(Op::Equal, {bias.scalar(-INFINITY)});
  }
  report(Scores::kBiased, scores);
  if (size_of(scoring.softmax_type) > size_of(dtype)) scores = scores.cast(scoring.softmax_type);
  Term weights = scores.apply(Op::Softmax, {}, {{"axis", -1}}).cast(dtype);
  if (sees_nothing) weights = where(sees_nothing, weights.scalar(0), weights);
  report(Scores::kNormalized, weights);
  const Term values = groups.shared(heads.values.cast(dtype));
  attended.result = groups.joined(weights.apply(Op::MatMul, {values}));
  return attended;
}

Term rotated(Term x, const Rotation& rotation) {
  const auto part = [&](Term first, Term last, int64_t step) {
    return x.apply(Op::Slice, {first, last, x.ints({3}), x.ints({step})});
  };
  const Term width = rotation.width ? rotation.width : x.size_along(3);
  const Term half = width / x.ints({2});
  const Term first =
      rotation.interleaved ? part(x.ints({0}), width, 2) : part(x.ints({0}), half, 1);
  const Term second = rotation.interleaved ? part(x.ints({1}), width, 2) : part(half, width, 1);
  const Term cosines = rotation.cosines.with_rank(3).unsqueezed({1});
  const Term sines = rotation.sines.with_rank(3).unsqueezed({1});
  const Term real = first * cosines - second * sines;
  const Term imaginary = first * sines + second * cosines;
  Term turned;
  if (rotation.interleaved) {
    turned = concat({real.unsqueezed({4}), imaginary.unsqueezed({4})}, 4).reshaped({0, 0, 0, -1});
  } else {
    turned = concat({real, imaginary}, 3);
  }
  if (rotation.width) turned = concat({turned, part(width, x.ints({INT64_MAX}), 1)}, 3);
  // A no-op at run time, which lets shape inference keep the head size.
  const int64_t size = x.known_size(3);
  return size == kDynamic ? turned : turned.reshaped({0, 0, 0, size});
}

}  // namespace narrowcast::ops
