#pragma once

#include "formats/encoding.h"
#include "ops/builder.h"

// The two internal operators in which all quantisation is held. Each carries its Encoding.
//
//   codes = Quantize(x, scale, zero point)       for a static encoding
//   codes, scale, zero point = Quantize(x)       for a dynamic one
//   x = Dequantize(codes, scale, zero point)     (codes - zero point) * scale, in the scale's type
//
// A zero point may be absent, for zero. Scales and zero points broadcast to the codes, except that
// for blocks they have one entry for each block along attribute "axis". Recipes insert these
// operators, passes::lift finds them in a file, and a target spells them for its engine.
namespace narrowcast::ops {

/// The operands of a Dequantize.
struct Codes {
  ValueId codes = kAbsent;
  ValueId scale = kAbsent;
  ValueId zero_point = kAbsent;
};
inline Codes codes_of(const ir::Node& dequantize) {
  return {dequantize.input(0), dequantize.input(1), dequantize.input(2)};
}

/// As an attribute holds it.
ir::Ints fields_of(const Encoding& encoding);
void set_encoding(ir::Attributes& attributes, const Encoding& encoding);
/// That of a Quantize or a Dequantize.
Encoding encoding_of(const ir::Node& node);

/// A dynamic encoding takes no `scale` or `zero_point`.
Codes add_quantize(Builder& builder, ValueId x, const Encoding& encoding, ValueId scale = kAbsent,
                   ValueId zero_point = kAbsent);
/// `axis` is that of any blocks.
ValueId add_dequantize(Builder& builder, const Codes& codes, const Encoding& encoding,
                       int64_t axis = 0);

/// The shape of the scales that a dynamic encoding finds for a tensor.
Shape dynamic_scale_shape(const Encoding& encoding, Shape tensor);

ir::Type quantize_rule(const Query& query, size_t output);
ir::Type dequantize_rule(const Query& query, size_t output);

}  // namespace narrowcast::ops
