#pragma once

#include <optional>
#include <vector>

#include "ops/expansion.h"

// The parts that ONNX's attention operators and ONNX Runtime's are both made of.
namespace narrowcast::ops {

/// An attribute that counts heads. It must be there.
int64_t head_count(const Expansion& e, std::string_view attribute);

/// From [batch, length, heads * size] to [batch, heads, length, size], and back.
Term split_heads(Term x, int64_t heads);
Term merge_heads(Term x);

/// Queries, keys and values, each [batch, heads, length, size].
struct Heads {
  Term queries;
  Term keys;
  Term values;
};

/// From [batch, length, channels], which hold the query heads, the key heads and the value heads.
Heads split_packed_heads(Term x, int64_t query_heads, int64_t key_heads);

/// `fresh` after `past`, which may be absent, along the length.
Term after_past(Term past, Term fresh);

/// The attribute "scale", where zero stands for the default.
std::optional<float> scale_unless_zero(const Expansion& e);

/// `queries` times `scale`, or else divided by the square root of their size.
Term scaled_queries(Term queries, std::optional<float> scale);

/// An additive mask with the type of `like`: zero where `visible` is true, and minus infinity
/// elsewhere.
Term hiding_all_but(Term visible, Term like);

/// In the order of ONNX's qk_matmul_output_mode.
enum class Scores : uint8_t { kRaw, kCapped, kBiased, kNormalized };

struct Scoring {
  std::optional<float> scale;
  /// If positive, scores become softcap * tanh(score / softcap).
  float softcap = 0;
  /// Added in turn. Each broadcasts to [batch, heads, queries, keys].
  std::vector<Term> biases;
  /// The first bias may hide every key from a query, whose result is then zero and not NaN.
  bool may_hide_all = false;
  /// Softmax computes in at least this type.
  DType softmax_type = DType::kF16;
  std::optional<Scores> reported;
};

struct Attended {
  /// [batch, heads, queries, size].
  Term result;
  /// [batch, heads, queries, keys], if any were to be reported.
  Term scores;
};

/// Consecutive query heads share a key head where there are fewer of those.
Attended attend(const Heads& heads, const Scoring& scoring);

/// The parameters of a rotary position embedding.
struct Rotation {
  /// [batch, length, pairs].
  Term cosines;
  Term sines;
  /// A pair is two neighbours, and not one element from each half.
  bool interleaved = false;
  /// How many of a head's leading elements are rotated, as a vector of one element. Absent if all
  /// are.
  Term width;
};

/// `x` is [batch, heads, length, size].
Term rotated(Term x, const Rotation& rotation);

}  // namespace narrowcast::ops
