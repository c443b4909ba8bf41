#include "formats/elements.h"

#include <array>
#include <string>

namespace narrowcast {
namespace {

// clang-format off
constexpr std::string_view kElementNames[] = {
    "none", "float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "", "bool", "float16",
    "float64", "uint32", "uint64", "", "", "bfloat16", "float8_e4m3fn", "float8_e4m3fnuz",
    "float8_e5m2", "float8_e5m2fnuz", "uint4", "int4", "float4_e2m1fn", "float8_e8m0fnu", "uint2",
    "int2",
};
// clang-format on

using Names = std::array<std::string, 256>;

Names container_names() {
  Names names;
  for (const DType element : kAllDTypes) {
    const std::string name(name_of(element));
    names[static_cast<size_t>(sequence_of(element))] = "sequence of " + name;
    names[static_cast<size_t>(optional_of(element))] = "optional " + name;
    names[static_cast<size_t>(optional_of(sequence_of(element)))] = "optional sequence of " + name;
  }
  return names;
}

}  // namespace

std::string_view name_of(DType dtype) {
  if (!is_container(dtype)) return kElementNames[static_cast<size_t>(dtype)];
  static const Names names = container_names();
  return names[static_cast<size_t>(dtype)];
}

Limits limits_of(DType dtype) {
  return visit_dtype(dtype, []<class T>() -> Limits {
    if constexpr (std::is_class_v<T>) {
      return {static_cast<double>(T::lowest()), static_cast<double>(T::largest())};
    } else {
      return {static_cast<double>(std::numeric_limits<T>::lowest()),
              static_cast<double>(std::numeric_limits<T>::max())};
    }
  });
}

}  // namespace narrowcast
