#include "language/convert/passages.h"

#include <cmath>
#include <set>

#include "base/arithmetic.h"
#include "base/errors.h"

namespace narrowcast::language {
namespace {

constexpr int64_t kLongestPassage = 512;

void add_joined(std::vector<Tokens>& passages, int64_t context) {
  constexpr int64_t kFewestJoined = 8;  // For a margin.
  constexpr auto kLong = static_cast<int64_t>(kFewestTokensOfLongPassage);
  Tokens all;
  for (const Tokens& passage : passages) {
    if (std::ssize(passage) < kLong) all.insert(all.end(), passage.begin(), passage.end());
  }
  const int64_t length = std::min({std::ssize(all) / kFewestJoined, kLongestPassage, context});
  if (2 * std::ssize(all) < count_tokens(passages) || length < kLong) return;
  for (auto start = all.begin(); all.end() - start >= length; start += length)
    passages.emplace_back(start, start + length);
}

}  // namespace

std::vector<Tokens> passages_of(std::span<const Tokens> texts, int64_t context,
                                int64_t vocabulary) {
  constexpr int64_t kLongestUncut = 576;  // Tokenizers add a few to a text that was cut to size.
  std::vector<Tokens> passages;
  std::set<Tokens> seen;
  for (size_t number = 1; const Tokens& text : texts) {
    for (const Token token : text) {
      if (token < 0 || token >= vocabulary)
        fail("text {} has token {}, but the vocabulary has {}", number, token, vocabulary);
    }
    const int64_t size = std::ssize(text);
    const int64_t longest = size <= kLongestUncut ? kLongestUncut : kLongestPassage;
    const int64_t pieces = divide_up(size, std::min(context, longest));
    for (int64_t i = 0; i < pieces; ++i) {
      Tokens piece(text.begin() + (size * i / pieces), text.begin() + (size * (i + 1) / pieces));
      if (seen.insert(piece).second) passages.push_back(std::move(piece));
    }
    ++number;
  }
  if (passages.empty()) fail("there is no text; expected real text, one sample on each line");
  return passages;
}

int64_t count_tokens(std::span<const Tokens> passages) {
  int64_t count = 0;
  for (const Tokens& passage : passages) count += std::ssize(passage);
  return count;
}

// Fitting gains little from more text, and the margin shrinks with each passage that is held out.
PassageSplit::PassageSplit(std::span<const Tokens> passages, int64_t context) {
  constexpr double kShareHeldOut = 0.375;
  constexpr double kMostTokensHeldOut = 16'384;
  const double share =
      std::min(kShareHeldOut, kMostTokensHeldOut / static_cast<double>(count_tokens(passages)));
  const auto count = static_cast<size_t>(std::ceil(share * static_cast<double>(passages.size())));
  for (size_t i = 0; i < passages.size(); ++i)
    (i * count % passages.size() < count ? held_out : fitted).push_back(passages[i]);
  held_out_count = fitted.empty() ? 0 : held_out.size();
  if (fitted.empty()) fitted = held_out;
  add_joined(fitted, context);
  add_joined(held_out, context);
}

std::vector<std::span<const Tokens>> in_batches(std::vector<Tokens>& passages, int64_t tokens,
                                                const Port& input) {
  std::ranges::stable_sort(passages, std::greater{}, &Tokens::size);
  const bool takes_batches = !input.shape || (*input.shape)[0] == kDynamic;
  std::vector<std::span<const Tokens>> batches;
  for (std::span rest = passages; !rest.empty(); rest = rest.subspan(batches.back().size())) {
    const size_t count = takes_batches ? tokens / rest[0].size() : 1;
    batches.emplace_back(rest.first(std::clamp<size_t>(count, 1, rest.size())));
  }
  return batches;
}

}  // namespace narrowcast::language
