#include "narrowcast/generator.h"

namespace narrowcast {

TextStream::TextStream(Generation generation, Tokenizer tokenizer, Tokens before)
    : generation_(std::move(generation)),
      tokenizer_(std::move(tokenizer)),
      tokens_(std::move(before)) {
  constexpr int64_t kMostBefore = 8;
  tokens_.erase(tokens_.begin(), tokens_.end() - std::min(kMostBefore, std::ssize(tokens_)));
  given_ = tokens_.size();
}

// A token's text may depend on its neighbours, and a character may span several tokens. So a piece
// is what the waiting tokens add to the text of those before them.
std::optional<std::string> TextStream::next() {
  constexpr std::string_view kCutShort = "\xEF\xBF\xBD";
  constexpr size_t kMostWaiting = 8;
  const auto given = static_cast<int64_t>(given_);
  const std::string before = tokenizer_.decode({tokens_.begin(), tokens_.begin() + given});
  for (;;) {
    const std::optional<Token> token = generation_.next();
    if (token) tokens_.push_back(*token);
    const std::string text = tokenizer_.decode(tokens_);
    size_t common = std::ranges::mismatch(before, text).in2 - text.begin();
    while (common > 0 && common < text.size() && (text[common] & 0xC0) == 0x80) --common;
    const bool waits = text.ends_with(kCutShort) && tokens_.size() - given_ < kMostWaiting;
    if (common < text.size() && !(token && waits)) {
      tokens_.erase(tokens_.begin(), tokens_.begin() + given);
      given_ = tokens_.size();
      return text.substr(common);
    }
    if (!token) return std::nullopt;
  }
}

}  // namespace narrowcast
