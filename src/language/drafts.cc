#include "language/drafts.h"

#include <algorithm>

namespace narrowcast::language {

Tokens draft_after(std::span<const Token> text) {
  // By the length of the match. With the token before them, drafts fill a tile of two or four rows.
  constexpr int64_t kDraftLengths[] = {0, 0, 0, 1, 1, 3};
  constexpr int64_t kLongestMatch = 12;
  const int64_t size = std::ssize(text);
  int64_t longest = 0;
  int64_t source = 0;
  for (int64_t end = size - 1; end > 0 && longest < kLongestMatch; --end) {
    int64_t length = 0;
    while (length < std::min(end, kLongestMatch) &&
           text[end - 1 - length] == text[size - 1 - length])
      ++length;
    if (length > longest) {
      longest = length;
      source = end;
    }
  }
  Tokens draft(kDraftLengths[std::min(longest, std::ssize(kDraftLengths) - 1)]);
  // A source that runs into the draft is a short cycle, and goes round again.
  for (int64_t i = 0; i < std::ssize(draft); ++i) draft[i] = text[source + (i % (size - source))];
  return draft;
}

}  // namespace narrowcast::language
