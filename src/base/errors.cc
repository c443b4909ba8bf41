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

std::string in_quotes(std::string_view text) { return fmt::format("'{}'", printable(text)); }

}  // namespace narrowcast
