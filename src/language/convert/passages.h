#pragma once

#include <span>

#include "ir/module.h"
#include "narrowcast/generation.h"

namespace narrowcast::language {

/// Texts, cut into pieces that are short enough for the reference. Repeats are left out.
/// Fails for tokens beyond `vocabulary`, and if nothing is left.
std::vector<Tokens> passages_of(std::span<const Tokens> texts, int64_t context, int64_t vocabulary);

struct PassageSplit {
  /// A lone passage is in both.
  std::vector<Tokens> fitted;
  std::vector<Tokens> held_out;

  explicit PassageSplit(std::span<const Tokens> passages);
};

int64_t count_tokens(std::span<const Tokens> passages);

/// Sorts `passages` by length, and groups them into batches of up to `tokens` tokens, as the
/// reference reads all weights in each run. `input` is the model's for tokens.
std::vector<std::span<const Tokens>> in_batches(std::vector<Tokens>& passages, int64_t tokens,
                                                const Port& input);

}  // namespace narrowcast::language
