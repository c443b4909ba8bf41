#pragma once

#include <limits>
#include <stdexcept>
#include <type_traits>

#include "formats/half.h"
#include "formats/minifloat.h"
#include "formats/small_integer.h"
#include "narrowcast/dtype.h"

namespace narrowcast {

/// Calls `visitor.operator()<T>()` with the C++ type of `dtype`.
template <class Visitor>
decltype(auto) visit_dtype(DType dtype, const Visitor& visitor) {
  switch (dtype) {
      // clang-format off
    case DType::kF32: return visitor.template operator()<float>();
    case DType::kF64: return visitor.template operator()<double>();
    case DType::kF16: return visitor.template operator()<Float16>();
    case DType::kBF16: return visitor.template operator()<BFloat16>();
    case DType::kBool: return visitor.template operator()<bool>();
    case DType::kI8: return visitor.template operator()<int8_t>();
    case DType::kI16: return visitor.template operator()<int16_t>();
    case DType::kI32: return visitor.template operator()<int32_t>();
    case DType::kI64: return visitor.template operator()<int64_t>();
    case DType::kU8: return visitor.template operator()<uint8_t>();
    case DType::kU16: return visitor.template operator()<uint16_t>();
    case DType::kU32: return visitor.template operator()<uint32_t>();
    case DType::kU64: return visitor.template operator()<uint64_t>();
    case DType::kF8: return visitor.template operator()<Float8>();
    case DType::kF8Uz: return visitor.template operator()<Float8Uz>();
    case DType::kF8E5: return visitor.template operator()<Float8E5>();
    case DType::kF8E5Uz: return visitor.template operator()<Float8E5Uz>();
    case DType::kF8E8: return visitor.template operator()<PowerOfTwo>();
    case DType::kF4: return visitor.template operator()<Float4>();
    case DType::kI2: return visitor.template operator()<Int2>();
    case DType::kU2: return visitor.template operator()<UInt2>();
    case DType::kI4: return visitor.template operator()<Int4>();
    case DType::kU4: return visitor.template operator()<UInt4>();
    case DType::kNone: break;
      // clang-format on
  }
  throw std::logic_error("internal error: a tensor has no element type");
}

/// One element of ONNX's Cast. Floats round once, integers wrap, and a float that an integer type
/// cannot hold (which ONNX leaves open) saturates, with NaN as zero.
template <class To, class From>
constexpr To convert_element(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_class_v<From>) {
    return convert_element<To>(static_cast<double>(value));
  } else if constexpr (std::is_class_v<To>) {
    return To(static_cast<double>(value));
  } else if constexpr (std::is_same_v<To, bool>) {
    return value != 0;
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Limits = std::numeric_limits<To>;
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
    if (value > static_cast<From>(Limits::min())) return static_cast<To>(value);
    return value < 0 ? Limits::min() : 0;
  } else {
    return static_cast<To>(value);
  }
}

/// The finite values that a type can hold.
struct Limits {
  double lowest;
  double highest;
};
Limits limits_of(DType dtype);

}  // namespace narrowcast
