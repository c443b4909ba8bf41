#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "narrowcast/shape.h"

// The small parts of benchdnn's syntax. Each fails with a message if its text is malformed.
namespace narrowcast::harness {

/// At least one piece; some may be empty.
std::vector<std::string_view> split(std::string_view text, char separator);

/// benchdnn takes most names in either case.
std::string lower_case(std::string_view text);

int64_t parse_count(std::string_view text);
double parse_number(std::string_view text);
bool parse_flag(std::string_view text);

/// The place of `text` among `names`, in either case.
size_t parse_choice(std::string_view text, std::initializer_list<std::string_view> names);

/// Such as "5x3x2:1x3x2", as from `fewest` to `most` shapes.
std::vector<Shape> parse_shapes(std::string_view text, size_t fewest, size_t most);

/// Such as "mb2ic3_oc8": numbers, each after one of `keys`.
class Fields {
 public:
  Fields(std::string_view text, std::initializer_list<std::string_view> keys);

  bool has(std::string_view key) const { return values_.contains(key); }
  int64_t get(std::string_view key, int64_t absent) const;
  int64_t require(std::string_view key) const;

 private:
  std::map<std::string, int64_t, std::less<>> values_;
};

}  // namespace narrowcast::harness
