#include "targets/c/text.h"

#include <fmt/format.h>

namespace narrowcast::targets::c {

std::string in_comment(std::string_view text) {
  constexpr size_t kLongest = 200;
  std::string plain;
  for (const char c : text.substr(0, kLongest)) {
    // These could end the comment or its line, or start a trigraph.
    const bool is_safe = c >= ' ' && c <= '~' && c != '*' && c != '\\' && c != '?';
    plain += is_safe ? std::string(1, c) : fmt::format("<{:02x}>", static_cast<uint8_t>(c));
  }
  return plain;
}

std::string_view type_name(DType dtype) {
  switch (dtype) {
    case DType::kF32:
      return "float";
    case DType::kF64:
      return "double";
    case DType::kBool:
    case DType::kU8:
      return "uint8_t";
    case DType::kI8:
      return "int8_t";
    case DType::kI16:
      return "int16_t";
    case DType::kI32:
      return "int32_t";
    default:
      return "int64_t";
  }
}

std::string float_literal(float value) { return fmt::format("{:.8e}F", value); }

std::string array_text(std::string_view declaration, std::span<const std::string> items) {
  constexpr size_t kColumns = 100;
  std::string text = fmt::format("static const {}[{}] = {{", declaration, items.size());
  size_t column = kColumns;
  for (const std::string& item : items) {
    if (column + item.size() + 2 > kColumns) {
      text += "\n   ";
      column = 3;
    }
    text += " " + item + ",";
    column += item.size() + 2;
  }
  return text + "\n};\n";
}

std::string array_text(std::string_view declaration, std::span<const int32_t> numbers) {
  std::vector<std::string> items(numbers.size());
  std::ranges::transform(numbers, items.begin(),
                         [](int32_t number) { return std::to_string(number); });
  return array_text(declaration, items);
}

}  // namespace narrowcast::targets::c
