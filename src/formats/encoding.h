#pragma once

#include <compare>
#include <cstdint>
#include <string_view>

#include "narrowcast/dtype.h"

namespace narrowcast {

/// Which elements of a tensor share a scale.
enum class Granularity : uint8_t {
  /// There is no scale: the elements are plain floats.
  kNone,
  kTensor,
  /// Those of one channel; for weights, one output channel.
  kChannel,
  /// Those along the last axis, such as one token's.
  kRow,
  /// Those at one place on the first axis: one image of a batch.
  kImage,
  /// A run of Encoding::block elements along one axis.
  kBlock,
};

/// A number format: how a tensor's values are stored. A Codec rounds to it.
struct Encoding {
  DType dtype = DType::kF32;
  /// How many bits its codes use, which may be fewer than `dtype` has: 7 in int8, for one.
  int bits = 32;
  Granularity per = Granularity::kNone;
  int block = 0;
  /// Whether zero is always the middle code. Otherwise the zero point is fitted like the scale.
  bool symmetric = true;
  /// Whether scales are found in each run. Static ones come from calibration or from the weights.
  bool dynamic = false;
  /// Otherwise a scale of few bits takes the sign that sends the extreme to the lowest code.
  bool has_positive_scales = false;
  /// Whether int8 weights of two neighbouring inputs add up to at most 128: see short_sums.h.
  bool has_light_pairs = false;

  auto operator<=>(const Encoding&) const = default;

  /// Whether it narrows nothing: a value stays in its declared type.
  constexpr bool is_wide() const { return *this == Encoding{}; }
  constexpr bool is_quantized() const { return per != Granularity::kNone; }
  constexpr bool is_integer() const { return is_quantized() && !is_minifloat(dtype); }
  constexpr bool is_half() const { return narrowcast::is_half(dtype); }
  /// Whether a scale follows the Euclidean norm of its elements, and not their largest magnitude.
  /// The codes then have a norm of 2^15, so no sum of products of two such vectors overflows int32.
  constexpr bool is_scaled_by_norm() const {
    return dtype == DType::kI16 && bits == 16 &&
           (per == Granularity::kRow || per == Granularity::kChannel);
  }
  /// Whether each row is rounded from itself alone, so that a kernel can do it as it reads the row.
  constexpr bool rounds_by_rows() const { return per == Granularity::kRow || is_half(); }
  /// What an element takes in a file, with its share of a block's fp32 scale.
  double bytes() const;
};

/// The bits that an element of `dtype` takes in a file.
int stored_bits(DType dtype);

/// int8, uint8 or int16: codes that every engine can gather and cast.
constexpr bool is_whole_byte_code(DType dtype) { return is_byte(dtype) || dtype == DType::kI16; }

/// fp16 or bf16.
constexpr Encoding half_floats(DType dtype) { return {dtype, 16}; }
/// Symmetric weights with a scale for each output channel.
constexpr Encoding per_channel(DType dtype, int bits) {
  return {dtype, bits, Granularity::kChannel};
}
/// Symmetric weights with a scale for each `block` of a channel.
constexpr Encoding per_block(DType dtype, int bits, int block) {
  return {dtype, bits, Granularity::kBlock, block};
}
/// Symmetric activations with a scale for each row, found in each run. They cannot clip, and a
/// row's codes do not depend on the rest of its batch.
constexpr Encoding per_row(DType dtype, int bits) {
  return {dtype, bits, Granularity::kRow, 0, true, true};
}

inline constexpr Encoding kFp32;
inline constexpr Encoding kUint8Rows = per_row(DType::kU8, 8);
inline constexpr Encoding kInt16Rows = per_row(DType::kI16, 16);
inline constexpr Encoding kInt16Weights = per_channel(DType::kI16, 16);
/// Activations over a calibrated range, as QuantizeLinear usually has them.
inline constexpr Encoding kStaticUint8{DType::kU8, 8, Granularity::kTensor, 0, false};
/// Activations over the whole tensor's range in each run, as DynamicQuantizeLinear has them.
inline constexpr Encoding kDynamicUint8{DType::kU8, 8, Granularity::kTensor, 0, false, true};
/// Activations over each image's own range in each run. They cannot clip, an image's codes do not
/// depend on the rest of its batch, and one with no negative element has all codes for the others.
inline constexpr Encoding kUint8Images{DType::kU8, 8, Granularity::kImage, 0, false, true};

/// What users call a type's formats: "fp32", "fp16", "int8" and the like.
std::string_view format_name(DType dtype);

}  // namespace narrowcast
