#include "ir/attributes.h"

#include "base/errors.h"

namespace narrowcast::ir {

Attributes::Attributes(std::initializer_list<Map::value_type> entries) : entries_(entries) {}

const Attribute* Attributes::lookup(std::string_view name) const {
  const auto found = entries_.find(name);
  return found == entries_.end() ? nullptr : &found->second;
}

int64_t Attributes::integer(std::string_view name, int64_t absent) const {
  const auto* value = find<int64_t>(name);
  return value ? *value : absent;
}

bool Attributes::flag(std::string_view name, bool absent) const {
  return integer(name, absent ? 1 : 0) != 0;
}

float Attributes::real(std::string_view name, float absent) const {
  const auto* value = find<float>(name);
  return value ? *value : absent;
}

std::string_view Attributes::text(std::string_view name, std::string_view absent) const {
  const auto* value = find<std::string>(name);
  return value ? *value : absent;
}

DType Attributes::dtype(std::string_view name, DType absent) const {
  const int64_t number = integer(name, 0);
  return number == 0 ? absent : dtype_numbered(number);
}

Dims Attributes::dims(std::string_view name, const Dims& absent) const {
  const auto* value = find<Ints>(name);
  return value ? Dims(value->begin(), value->end()) : absent;
}

void Attributes::set(std::string_view name, Attribute value) {
  entries_.insert_or_assign(std::string(name), std::move(value));
}

void Attributes::erase(std::string_view name) { entries_.erase(std::string(name)); }

bool Attributes::operator==(const Attributes& other) const = default;

DType dtype_numbered(int64_t number) {
  for (const DType dtype : kAllDTypes) {
    if (number_of(dtype) == number) return dtype;
  }
  constexpr int64_t kString = 8;
  if (number == kString) fail("strings are not supported; expected bool, integers or floats");
  fail("ONNX element type {} is not supported; expected bool, integers or floats", number);
}

}  // namespace narrowcast::ir
