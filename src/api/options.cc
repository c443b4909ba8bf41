#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>
#include <cmath>

#include "base/errors.h"
#include "narrowcast/conversion.h"
#include "narrowcast/session.h"

namespace narrowcast {
namespace {

// `names` are in the order of the enumerators.
template <class Enum>
Enum parse_name(std::string_view what, std::string_view name,
                std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) {
    fail("there is no {} {}; expected one of {}", what, in_quotes(name),
         fmt::join(names.begin(), names.end(), ", "));
  }
  return static_cast<Enum>(found - names.begin());
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(' ')));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

}  // namespace

Format parse_format(std::string_view name) {
  std::array<std::string_view, std::size(kFormats)> names;
  std::ranges::transform(kFormats, names.begin(), &FormatInfo::name);
  return parse_name<Format>("format", name, names);
}

TargetId parse_target(std::string_view name) {
  std::array<std::string_view, std::size(kTargets)> names;
  std::ranges::transform(kTargets, names.begin(), &TargetInfo::name);
  return parse_name<TargetId>("target", name, names);
}

Goal parse_goal(std::string_view name) {
  return parse_name<Goal>("goal", name, std::to_array<std::string_view>({"speed", "size"}));
}

Mode parse_mode(std::string_view name) {
  return parse_name<Mode>("mode", name,
                          std::to_array<std::string_view>({"fast", "strict", "precise"}));
}

double parse_budget(std::string_view text) {
  std::string_view digits = trimmed(text);
  const bool percent = digits.ends_with('%');
  if (percent) digits = trimmed(digits.substr(0, digits.size() - 1));
  double value = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (error != std::errc{} || end != digits.data() + digits.size() || !std::isfinite(value) ||
      value < 0) {
    fail("{} is not a budget; expected a percentage such as 1% or a fraction such as 0.01",
         in_quotes(text));
  }
  if (!percent && value >= 1) {
    fail("a budget of {0} allows {1}% error; write {0}% if that is what you mean", value,
         100 * value);
  }
  return percent ? value / 100 : value;
}

}  // namespace narrowcast
