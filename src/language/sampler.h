#pragma once

#include <random>
#include <span>

#include "narrowcast/generation.h"

namespace narrowcast::language {

/// Chooses each next token. It draws one random number for each.
class Sampler {
 public:
  /// Fails for settings that make no sense.
  explicit Sampler(const Sampling& sampling);

  Token choose(std::span<const float> logits);

 private:
  /// The likeliest tokens whose probabilities reach top_p, and their sum.
  std::pair<Tokens, double> nucleus() const;

  double temperature_;
  double top_p_;
  std::mt19937_64 random_;
  std::vector<float> probabilities_;
};

}  // namespace narrowcast::language
