#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

// The terms in which text is asked of a language model.
namespace narrowcast {

using Token = int32_t;
using Tokens = std::vector<Token>;

struct Sampling {
  /// Without it, only a stop token or the end of the model's context ends the text.
  std::optional<int64_t> max_tokens;
  /// Zero takes the likeliest token each time.
  double temperature = 0;
  /// Draws only from the likeliest tokens that together have this probability.
  double top_p = 1;
  /// Without one, each generation draws differently.
  std::optional<uint64_t> seed;
  /// Tokens that end the text, and are not part of it. By default, the model's own.
  std::optional<Tokens> stop;
};

/// How far a generation has come.
struct GenerationCounts {
  enum class Ending : uint8_t { kNotYet, kStopToken, kMaxTokens, kContext };

  Ending ending = Ending::kNotYet;
  int64_t prompt_tokens = 0;
  /// Those of the prompt that the cache held already.
  int64_t reused_tokens = 0;
  int64_t tokens = 0;
  /// How often the model ran, with the prompt as one. Drafts make it fewer than the tokens.
  int64_t steps = 0;
};

/// A text that has been written.
struct Answer {
  std::string text;
  GenerationCounts counts;
  double seconds_to_first_token = 0;
  double seconds = 0;
};

}  // namespace narrowcast
