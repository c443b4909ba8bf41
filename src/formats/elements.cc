#include "formats/elements.h"

namespace narrowcast {

std::string_view name_of(DType dtype) {
  constexpr std::string_view kByNumber[] = {
      "none",     "float32",       "uint8",   "int8",    "uint16", "int16",  "int32", "int64",
      "",         "bool",          "float16", "float64", "uint32", "uint64", "",      "",
      "bfloat16", "float8_e4m3fn", "",        "",        "",       "uint4",  "int4",
  };
  return kByNumber[static_cast<size_t>(dtype)];
}

int64_t size_of(DType dtype) {
  return visit_dtype(dtype, []<class T>() { return int64_t{sizeof(T)}; });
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
