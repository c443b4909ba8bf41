#pragma once

#include <span>

#include "ir/module.h"
#include "narrowcast/generation.h"

namespace narrowcast::language {

/// Texts, cut into pieces that are short enough for the reference. Repeats are left out.
/// Fails for tokens beyond `vocabulary`, and if nothing is left.
std::vector<Tokens> passages_of(std::span<const Tokens> texts, int64_t context, int64_t vocabulary);

/// A passage of fewer tokens says little of a model's error as it goes on writing.
inline constexpr size_t kFewestTokensOfLongPassage = 64;

/// Where most passages are short, as the lines of a wrapped text are, each part also has them
/// joined into long ones.
struct PassageSplit {
  /// A lone passage is in both.
  std::vector<Tokens> fitted;
  std::vector<Tokens> held_out;

  /// Without the joined ones.
  size_t held_out_count = 0;

  PassageSplit(std::span<const Tokens> passages, int64_t context);
};

int64_t count_tokens(std::span<const Tokens> passages);

/// Sorts `passages` by length, and groups them into batches of up to `tokens` tokens, as the
/// reference reads all weights in each run. `input` is the model's for tokens.
std::vector<std::span<const Tokens>> in_batches(std::vector<Tokens>& passages, int64_t tokens,
                                                const Port& input);

}  // namespace narrowcast::language
