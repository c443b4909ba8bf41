#pragma once

#include <cstdint>
#include <string_view>

namespace narrowcast {

/// An element type. The numbers are those of ONNX's TensorProto.DataType.
enum class DType : uint8_t {
  kNone = 0,
  kF32 = 1,
  kU8 = 2,
  kI8 = 3,
  kU16 = 4,
  kI16 = 5,
  kI32 = 6,
  kI64 = 7,
  kBool = 9,
  kF16 = 10,
  kF64 = 11,
  kU32 = 12,
  kU64 = 13,
  kBF16 = 16,
  /// E4M3FN. Like the 4-bit types it holds quantised codes, so it does not count as a float.
  kF8 = 17,
  /// In memory these take a byte each. Files pack them.
  kU4 = 21,
  kI4 = 22,
};

inline constexpr DType kAllDTypes[] = {
    DType::kF32,  DType::kU8,   DType::kI8,  DType::kU16, DType::kI16, DType::kI32,
    DType::kI64,  DType::kBool, DType::kF16, DType::kF64, DType::kU32, DType::kU64,
    DType::kBF16, DType::kF8,   DType::kU4,  DType::kI4,
};

/// NumPy's name for the type, such as "float32".
std::string_view name_of(DType dtype);

/// Bytes in one element.
int64_t size_of(DType dtype);

constexpr bool is_half(DType dtype) { return dtype == DType::kF16 || dtype == DType::kBF16; }
constexpr bool is_byte(DType dtype) { return dtype == DType::kU8 || dtype == DType::kI8; }
constexpr bool is_nibble(DType dtype) { return dtype == DType::kU4 || dtype == DType::kI4; }
constexpr bool is_float(DType dtype) {
  return is_half(dtype) || dtype == DType::kF32 || dtype == DType::kF64;
}

/// The DType of a C++ type.
template <class T>
inline constexpr DType kDTypeOf = T::kDType;
// clang-format off
template <> inline constexpr DType kDTypeOf<float> = DType::kF32;
template <> inline constexpr DType kDTypeOf<double> = DType::kF64;
template <> inline constexpr DType kDTypeOf<bool> = DType::kBool;
template <> inline constexpr DType kDTypeOf<int8_t> = DType::kI8;
template <> inline constexpr DType kDTypeOf<int16_t> = DType::kI16;
template <> inline constexpr DType kDTypeOf<int32_t> = DType::kI32;
template <> inline constexpr DType kDTypeOf<int64_t> = DType::kI64;
template <> inline constexpr DType kDTypeOf<uint8_t> = DType::kU8;
template <> inline constexpr DType kDTypeOf<uint16_t> = DType::kU16;
template <> inline constexpr DType kDTypeOf<uint32_t> = DType::kU32;
template <> inline constexpr DType kDTypeOf<uint64_t> = DType::kU64;
// clang-format on

}  // namespace narrowcast
