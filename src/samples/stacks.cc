#include "samples/stacks.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "base/errors.h"

namespace narrowcast {
namespace {

// What an input's first axis counts, in rising order of precedence among inputs.
enum class FirstAxis : uint8_t { kUnknown, kBatch, kTime };

std::string name_of_axis(const Port& port, size_t axis) {
  return axis < port.dimension_names.size() ? port.dimension_names[axis] : "";
}

std::string in_lower_case(std::string name) {
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  return name;
}

// "maxSeq_len2" has "max", "seq" and "len".
std::vector<std::string> words_of(std::string_view name) {
  std::vector<std::string> words;
  unsigned char previous = ' ';
  for (const unsigned char c : name) {
    if (std::isalpha(c)) {
      if (!std::isalpha(previous) || (std::islower(previous) && std::isupper(c)))
        words.emplace_back();
      words.back() += static_cast<char>(std::tolower(c));
    }
    previous = c;
  }
  return words;
}

bool names_time(std::string_view name) {
  const std::vector<std::string> words = words_of(name);
  const auto has_any = [&](std::initializer_list<std::string_view> wanted) {
    return std::ranges::find_first_of(words, wanted) != words.end();
  };
  const auto ends_in_time = [](std::string_view word) {
    return std::ranges::any_of(
        std::array{"step", "steps", "frame", "frames", "tokens", "seqlen", "length"},
        [&](std::string_view end) { return word.ends_with(end); });
  };
  // Frames that are counted are time, but sequences that are counted are samples.
  return has_any({"t", "time", "token", "len"}) || std::ranges::any_of(words, ends_in_time) ||
         (has_any({"seq", "sequence"}) && !has_any({"count", "n", "num", "number"}));
}

FirstAxis first_axis_of(const Port& port) {
  const std::string name = in_lower_case(name_of_axis(port, 0));
  if (name.find("batch") != std::string::npos) return FirstAxis::kBatch;
  if (names_time(name_of_axis(port, 0)) ||
      in_lower_case(name_of_axis(port, 1)).find("batch") != std::string::npos) {
    return FirstAxis::kTime;
  }
  // A recurrent layer takes [time, 1, features], whatever the exporter calls that.
  const bool may_be_recurrent = port.shape && port.shape->size() == 3 && (*port.shape)[1] == 1;
  const bool is_short_for_batch = name == "n" || name == "b" || name == "bs";
  return is_short_for_batch && !may_be_recurrent ? FirstAxis::kBatch : FirstAxis::kUnknown;
}

// For a file that the model could take whole, or row by row.
Stacking by_first_axis(const std::vector<Port>& inputs, int64_t rows) {
  const auto& port = *std::ranges::max_element(inputs, {}, first_axis_of);
  const std::string input =
      fmt::format("input {} ({})", in_quotes(port.name), port.describe_type());
  const FirstAxis axis = first_axis_of(port);
  if (axis == FirstAxis::kBatch) return {rows};
  if (axis == FirstAxis::kTime) {
    return {std::nullopt,
            fmt::format("it was read as one sequence of {} steps for {}; to stack samples, add a "
                        "leading axis",
                        rows, input)};
  }
  return {rows, fmt::format("it was read as {} samples for {}; if it is one sample, such as a "
                            "sequence, add a leading axis of one",
                            rows, input)};
}

}  // namespace

Stacking stacking_of(const NamedTensors& arrays, const std::vector<Port>& inputs, bool is_stream) {
  std::optional<int64_t> count;
  std::string counts;
  bool is_even = true;
  bool is_empty = true;
  bool is_single = true;
  bool is_batch = true;  // Of rows that could be samples in their own right.
  for (const Port& port : inputs) {
    const auto found = arrays.find(port.name);
    if (found == arrays.end()) return {};
    if (found->second.rank() == 0) continue;  // All the samples share it.
    const Shape& shape = found->second.shape();
    const bool as_row = port.shape && shape.size() > 1 && port.admits(Shape{1} + shape.from(1));
    if (!as_row && !port.admits(shape.from(1))) return {};
    is_even &= count.value_or(shape[0]) == shape[0];
    counts += fmt::format("{}{} of {}", count ? ", " : "", shape[0], in_quotes(port.name));
    count = shape[0];
    is_empty &= shape.from(1).contains(0);
    is_single &= port.admits(shape);
    is_batch &= as_row;
  }
  if (!is_even && !is_single) fail("the numbers of stacked samples differ: {}", counts);
  // Empty rows take no room, so a tiny file could claim any number of them.
  if (!count || !is_even || is_empty || (is_single && count == 1)) return {};
  if (!is_single || (is_batch && is_stream)) return {count};
  if (is_batch) return by_first_axis(inputs, *count);
  return {std::nullopt,
          "it was read as one sample, as the model declares no shape that would tell it from a "
          "stack; for several, use a folder"};
}

}  // namespace narrowcast
