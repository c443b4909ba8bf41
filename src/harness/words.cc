#include "harness/words.h"

#include <fmt/ranges.h>

#include <cctype>
#include <charconv>
#include <ranges>

#include "base/errors.h"

namespace narrowcast::harness {
namespace {

template <class T>
bool read_whole(std::string_view text, T& value) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc{} && end == text.end();
}

}  // namespace

std::vector<std::string_view> split(std::string_view text, char separator) {
  if (text.empty()) return {text};
  std::vector<std::string_view> pieces;
  for (const auto piece : std::views::split(text, separator))
    pieces.emplace_back(piece.begin(), piece.end());
  return pieces;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

int64_t parse_count(std::string_view text) {
  int32_t value = 0;
  if (!read_whole(text, value) || value < 0) {
    fail("expected a whole number from 0 to {}, but got {}", INT32_MAX, in_quotes(text));
  }
  return value;
}

double parse_number(std::string_view text) {
  float value = 0;
  if (!read_whole(text, value)) fail("expected a number, but got {}", in_quotes(text));
  return value;
}

bool parse_flag(std::string_view text) {
  return parse_choice(text, {"false", "true", "0", "1"}) % 2 == 1;
}

size_t parse_choice(std::string_view text, std::initializer_list<std::string_view> names) {
  const auto* found = std::ranges::find(names, lower_case(text), lower_case);
  if (found == names.end())
    fail("expected one of {}, but got {}", fmt::join(std::span(names), ", "), in_quotes(text));
  return found - names.begin();
}

std::vector<Shape> parse_shapes(std::string_view text, size_t fewest, size_t most) {
  const std::vector<std::string_view> parts = split(text, ':');
  if (parts.size() < fewest || parts.size() > most) {
    fail("expected {} shapes with a colon between, as in 8x3:1x3, but got {}", fewest,
         parts.size());
  }
  std::vector<Shape> shapes;
  for (const std::string_view part : parts) {
    Shape& shape = shapes.emplace_back();
    for (const std::string_view size : split(part, 'x')) shape.push_back(parse_count(size));
    shape.elements();
  }
  return shapes;
}

Fields::Fields(std::string_view text, std::initializer_list<std::string_view> keys) {
  constexpr std::string_view kDigits = "0123456789";
  const auto take = [&](size_t count) {
    const std::string_view taken = text.substr(0, count);
    text.remove_prefix(taken.size());
    return taken;
  };
  while (!text.empty()) {
    const std::string_view key = take(text.find_first_of(kDigits));
    parse_choice(key, keys);
    const int64_t value =
        with_context(key, [&] { return parse_count(take(text.find_first_not_of(kDigits))); });
    if (!values_.emplace(lower_case(key), value).second) fail("{} is given twice", key);
    take(text.find_first_not_of('_'));
  }
}

int64_t Fields::get(std::string_view key, int64_t absent) const {
  const auto found = values_.find(key);
  return found == values_.end() ? absent : found->second;
}

int64_t Fields::require(std::string_view key) const {
  if (!has(key)) fail("{} is missing", key);
  return get(key, 0);
}

}  // namespace narrowcast::harness
