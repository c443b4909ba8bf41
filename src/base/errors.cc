#include "base/errors.h"

#include <fmt/format.h>

namespace narrowcast {

void throw_error(fmt::string_view format, fmt::format_args args) {
  throw Error(fmt::vformat(format, args));
}

void ensure(bool holds, const char* invariant) {
  if (!holds) throw std::logic_error(fmt::format("internal error: expected that {}", invariant));
}

std::string printable(std::string_view text) {
  const std::string escaped = fmt::format("{:?}", text);
  return escaped.substr(1, escaped.size() - 2);
}

std::string without_controls(std::string text) {
  for (size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    // In UTF-8 the controls from U+0080 to U+009F follow a byte of 0xc2.
    const bool upper = byte >= 0x80 && byte < 0xa0 && i > 0 && text[i - 1] == '\xc2';
    if (upper) text[i - 1] = '?';
    if (upper || byte == 0x7f || (byte < 0x20 && byte != '\n')) text[i] = '?';
  }
  return text;
}

std::string in_quotes(std::string_view text) { return fmt::format("'{}'", printable(text)); }

}  // namespace narrowcast
