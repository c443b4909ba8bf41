#include "ops/quantize.h"

#include "base/errors.h"
#include "ops/checks.h"

namespace narrowcast::ops {

ir::Ints fields_of(const Encoding& encoding) {
  return {ir::number_of(encoding.dtype),      encoding.bits,
          static_cast<int64_t>(encoding.per), encoding.block,
          encoding.symmetric ? 1 : 0,         encoding.dynamic ? 1 : 0};
}

void set_encoding(ir::Attributes& attributes, const Encoding& encoding) {
  attributes.set("encoding", fields_of(encoding));
}

Encoding encoding_of(const ir::Node& node) {
  const auto* held = node.attributes.find<ir::Ints>("encoding");
  ensure(held != nullptr, "a Quantize or Dequantize has an encoding");
  const ir::Ints& fields = *held;
  return {static_cast<DType>(fields[0]),
          static_cast<int>(fields[1]),
          static_cast<Granularity>(fields[2]),
          static_cast<int>(fields[3]),
          fields[4] != 0,
          fields[5] != 0};
}

Codes add_quantize(Builder& builder, ValueId x, const Encoding& encoding, ValueId scale,
                   ValueId zero_point) {
  ir::Node node{.op = Op::Quantize, .inputs = {x, scale, zero_point}};
  set_encoding(node.attributes, encoding);
  const ValueIds results = builder.add(std::move(node), encoding.dynamic ? 3 : 1);
  return encoding.dynamic ? Codes{results[0], results[1], results[2]}
                          : Codes{results[0], scale, zero_point};
}

ValueId add_dequantize(Builder& builder, const Codes& codes, const Encoding& encoding,
                       int64_t axis) {
  ir::Attributes attributes;
  set_encoding(attributes, encoding);
  if (encoding.per == Granularity::kBlock) attributes.set("axis", axis);
  return builder.add(Op::Dequantize, {codes.codes, codes.scale, codes.zero_point}, attributes);
}

Shape dynamic_scale_shape(const Encoding& encoding, Shape tensor) {
  if (encoding.per == Granularity::kTensor || tensor.empty()) return {};
  if (encoding.per == Granularity::kImage) {
    return Shape{tensor[0]} + Shape::filled(tensor.size() - 1, 1);
  }
  ensure(encoding.per == Granularity::kRow, "a dynamic scale is a tensor's, an image's or a row's");
  tensor.back() = 1;
  return tensor;
}

ir::Type quantize_rule(const Query& query, size_t output) {
  const Encoding encoding = encoding_of(query.node());
  if (output == 0) return shaped_like_first(query, encoding.dtype);
  const DType dtype = output == 1 ? query.dtype(0) : encoding.dtype;
  if (encoding.per == Granularity::kTensor || (output == 2 && encoding.symmetric)) {
    return {dtype, Shape{}};
  }
  if (!query.shape(0)) return {dtype};
  return {dtype, dynamic_scale_shape(encoding, *query.shape(0))};
}

ir::Type dequantize_rule(const Query& query, size_t) {
  return shaped_like_first(query, query.dtype(1));
}

}  // namespace narrowcast::ops
