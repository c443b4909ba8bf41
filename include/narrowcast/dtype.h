#pragma once

#include <cstdint>
#include <string_view>

namespace narrowcast {

/// An element type, with the number that ONNX's TensorProto.DataType gives it, or a container of
/// such elements: see sequence_of and optional_of.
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
  // The rest hold quantised codes, so none counts as a float. In memory each takes a byte, of which
  // it uses the low bits. Files pack them.
  /// E4M3FN.
  kF8 = 17,
  /// E4M3FNUZ.
  kF8Uz = 18,
  /// E5M2.
  kF8E5 = 19,
  /// E5M2FNUZ.
  kF8E5Uz = 20,
  kU4 = 21,
  kI4 = 22,
  /// E2M1.
  kF4 = 23,
  /// E8M0.
  kF8E8 = 24,
  kU2 = 25,
  kI2 = 26,
};

/// The element types.
inline constexpr DType kAllDTypes[] = {
    DType::kF32,  DType::kU8,   DType::kI8,   DType::kU16,  DType::kI16,    DType::kI32,
    DType::kI64,  DType::kBool, DType::kF16,  DType::kF64,  DType::kU32,    DType::kU64,
    DType::kBF16, DType::kF8,   DType::kF8Uz, DType::kF8E5, DType::kF8E5Uz, DType::kU4,
    DType::kI4,   DType::kF4,   DType::kF8E8, DType::kU2,   DType::kI2,
};

/// NumPy's name for the type, such as "float32", or one like "optional sequence of float32".
std::string_view name_of(DType dtype);

namespace detail {
inline constexpr uint8_t kSequenceBit = 0x40;
inline constexpr uint8_t kOptionalBit = 0x80;
constexpr uint8_t bits(DType dtype) { return static_cast<uint8_t>(dtype); }
constexpr DType from_bits(int bits) { return DType{static_cast<uint8_t>(bits)}; }
}  // namespace detail

/// The type of a list of tensors.
constexpr DType sequence_of(DType element) {
  return detail::from_bits(detail::bits(element) | detail::kSequenceBit);
}
/// The type of a tensor or sequence that may be absent.
constexpr DType optional_of(DType dtype) {
  return detail::from_bits(detail::bits(dtype) | detail::kOptionalBit);
}
/// The type that an optional has when it is present.
constexpr DType present(DType dtype) {
  return detail::from_bits(detail::bits(dtype) & ~detail::kOptionalBit);
}
constexpr DType element_of(DType dtype) {
  return detail::from_bits(detail::bits(present(dtype)) & ~detail::kSequenceBit);
}
/// The same kind of container as `dtype`, if it is one, around another element type.
constexpr DType with_element(DType dtype, DType element) {
  return detail::from_bits(detail::bits(dtype) - detail::bits(element_of(dtype)) +
                           detail::bits(element));
}
constexpr bool is_optional(DType dtype) { return present(dtype) != dtype; }
/// True of an optional sequence too.
constexpr bool is_sequence(DType dtype) { return element_of(dtype) != present(dtype); }
constexpr bool is_container(DType dtype) { return element_of(dtype) != dtype; }

/// Bytes in one element.
constexpr int64_t size_of(DType dtype) {
  using enum DType;
  switch (element_of(dtype)) {
    case kF64:
    case kI64:
    case kU64:
      return 8;
    case kF32:
    case kI32:
    case kU32:
      return 4;
    case kF16:
    case kBF16:
    case kI16:
    case kU16:
      return 2;
    default:
      return 1;
  }
}

constexpr bool is_half(DType dtype) { return dtype == DType::kF16 || dtype == DType::kBF16; }
constexpr bool is_byte(DType dtype) { return dtype == DType::kU8 || dtype == DType::kI8; }
constexpr bool is_nibble(DType dtype) { return dtype == DType::kU4 || dtype == DType::kI4; }
constexpr bool is_float(DType dtype) {
  return is_half(dtype) || dtype == DType::kF32 || dtype == DType::kF64;
}
/// One of the types that only hold quantised codes.
constexpr bool is_code(DType dtype) { return dtype >= DType::kF8 && dtype <= DType::kI2; }
/// The bits of an element in a file, or zero for a type that is not packed.
constexpr int packed_bits(DType dtype) {
  if (dtype == DType::kU2 || dtype == DType::kI2) return 2;
  return is_nibble(dtype) || dtype == DType::kF4 ? 4 : 0;
}
/// A float of eight bits or fewer.
constexpr bool is_minifloat(DType dtype) {
  return dtype == DType::kF4 || (is_code(dtype) && packed_bits(dtype) == 0);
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
