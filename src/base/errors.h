#pragma once

#include <fmt/base.h>

#include <string>
#include <string_view>
#include <utility>

#include "narrowcast/error.h"

namespace narrowcast {

[[noreturn]] void throw_error(fmt::string_view format, fmt::format_args args);

/// Throws an Error with a formatted message.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw_error(format.str, fmt::make_format_args(args...));
}

/// Throws std::logic_error unless an invariant of narrowcast's own holds.
void ensure(bool holds, const char* invariant);

/// Runs `work`, and puts `context` before the message of any Error that it throws.
template <class Work>
decltype(auto) with_context(std::string_view context, Work&& work) {
  try {
    return std::forward<Work>(work)();
  } catch (const Unpredictable& error) {
    throw Unpredictable(std::string(context) + ": " + error.what());
  } catch (const Error& error) {
    fail("{}: {}", context, error.what());
  }
}

/// `text` with control characters and invalid UTF-8 escaped, so that a name from a model cannot
/// act on a terminal.
std::string printable(std::string_view text);

/// `text` with its control characters, other than line breaks, replaced by question marks.
std::string without_controls(std::string text);

/// printable(text), in single quotes.
std::string in_quotes(std::string_view text);

}  // namespace narrowcast
