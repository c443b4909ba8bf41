#include "language/sampler.h"

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "kernels/rows.h"
#include "language/largest.h"

namespace narrowcast::language {

Sampler::Sampler(const Sampling& sampling)
    : temperature_(sampling.temperature),
      top_p_(sampling.top_p),
      random_(sampling.seed ? *sampling.seed : std::random_device()()) {
  if (!std::isfinite(temperature_) || temperature_ < 0)
    fail("the temperature must be zero or more, not {}", temperature_);
  if (std::isnan(top_p_) || top_p_ <= 0 || top_p_ > 1)
    fail("top-p must be above 0 and at most 1, not {}", top_p_);
}

// Sorting the whole vocabulary would take as long as a small model's step.
std::pair<Tokens, double> Sampler::nucleus() const {
  for (int64_t count = 64;; count *= 8) {
    Tokens tokens = find_largest(probabilities_, count);
    std::ranges::sort(tokens, {},
                      [&](Token token) { return std::pair(-probabilities_[token], token); });
    double sum = 0;
    size_t taken = 0;
    while (taken < tokens.size() && sum < top_p_) sum += probabilities_[tokens[taken++]];
    if (sum < top_p_ && count < std::ssize(probabilities_)) continue;
    tokens.resize(taken);
    return {std::move(tokens), sum};
  }
}

Token Sampler::choose(std::span<const float> logits) {
  const Tokens best = find_largest(logits, 1);
  if (best.empty() || !std::isfinite(logits[best[0]])) fail("the model's logits are not finite");
  const Token likeliest = std::ranges::min(best);
  if (temperature_ == 0) return likeliest;

  probabilities_.resize(logits.size());
  const auto gain = static_cast<float>(std::min(1 / temperature_, 1e30));
  std::ranges::transform(logits, probabilities_.begin(),
                         [=, peak = logits[likeliest]](float x) { return (x - peak) * gain; });
  kernels::softmax_rows(probabilities_.data(), 1, std::ssize(probabilities_));
  if (std::isnan(probabilities_[likeliest])) fail("the model's logits are not finite");
  // The standard's distributions differ from one library to the next.
  double left = static_cast<double>(random_() >> 11) * 0x1p-53;
  if (top_p_ < 1) {
    const auto [tokens, sum] = nucleus();
    left *= sum;
    for (const Token token : tokens) {
      left -= probabilities_[token];
      if (left < 0) return token;
    }
  } else {
    for (Token token = 0; token < std::ssize(probabilities_); ++token) {
      left -= probabilities_[token];
      if (left < 0) return token;
    }
  }
  return likeliest;
}

}  // namespace narrowcast::language
