#include "formats/encoding.h"

namespace narrowcast {

double Encoding::bytes() const {
  return (stored_bits(dtype) / 8.0) + (per == Granularity::kBlock ? 4.0 / block : 0);
}

int stored_bits(DType dtype) {
  return packed_bits(dtype) > 0 ? packed_bits(dtype) : 8 * static_cast<int>(size_of(dtype));
}

std::string_view format_name(DType dtype) {
  if (is_nibble(dtype)) return "int4";
  if (is_byte(dtype)) return "int8";
  if (dtype == DType::kI16 || dtype == DType::kU16) return "int16";
  if (packed_bits(dtype) == 2) return "int2";
  if (is_minifloat(dtype)) return dtype == DType::kF4 ? "fp4" : "fp8";
  if (is_half(dtype)) return dtype == DType::kF16 ? "fp16" : "bf16";
  return dtype == DType::kF64 ? "fp64" : "fp32";
}

}  // namespace narrowcast
