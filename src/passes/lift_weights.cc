#include "passes/lift_weights.h"

#include "base/arithmetic.h"
#include "formats/codec.h"
#include "ops/movement.h"
#include "passes/code_planes.h"
#include "passes/matching.h"
#include "tensor/paging.h"
#include "tensor/reader.h"
#include "tensor/views.h"

// Files widen weights in steps, such as Cast, Sub, Mul, Reshape, Transpose. The Cast becomes a
// Dequantize with a scale of one, and each later step becomes a Dequantize that includes it.
namespace narrowcast::passes {
namespace {

using MaybeWeights = std::optional<QuantizedWeights>;

bool is_all(const Tensor& tensor, double value) {
  return std::ranges::all_of(tensor.to_vector<double>(), [=](double x) { return x == value; });
}

int bits_of(const Tensor& codes) {
  const Tensor as_stored = permuted(codes, memory_order(codes));
  if (codes.dtype() != DType::kI8 || !as_stored.is_contiguous()) return stored_bits(codes.dtype());
  const int bits = bits_needed({as_stored.data<int8_t>(), static_cast<size_t>(codes.size())});
  release_pages(codes);
  return bits;
}

// Brings the encoding up to date with the scales and zero points.
QuantizedWeights reclassified(QuantizedWeights weights) {
  Encoding& encoding = weights.encoding;
  if (weights.zero_points && is_all(weights.zero_points, 0)) weights.zero_points = {};
  const int32_t middle = Codec(encoding).zero_point();
  encoding.symmetric = weights.zero_points ? is_all(weights.zero_points, middle) : middle == 0;
  if (encoding.block > 0) {
    encoding.per = Granularity::kBlock;
  } else {
    const bool varies = weights.scales.size() > 1 || weights.zero_points.size() > 1;
    encoding.per = varies ? Granularity::kChannel : Granularity::kTensor;
  }
  return weights;
}

// Weights that have only been cast so far, and perhaps centred.
MaybeWeights unscaled_weights(const Rewriter& rw, ValueId value) {
  const MaybeWeights weights = find_quantized_weights(rw, value);
  const bool is_unscaled = weights && !weights->has_blocks() && weights->scales.rank() == 0 &&
                           is_all(weights->scales, 1);
  return is_unscaled ? weights : std::nullopt;
}

MaybeWeights after_cast(const Rewriter& rw, const Node& cast) {
  const DType dtype = cast.attributes.dtype("to", DType::kNone);
  if (!is_float(dtype)) return std::nullopt;
  const Tensor one = Tensor::scalar(1.0F).contiguous(dtype);
  // A model of 16-bit floats casts to those first, which hold every code.
  if (MaybeWeights weights = unscaled_weights(rw, cast.inputs[0])) {
    if (size_of(weights->codes.dtype()) > 1 || dtype != DType::kF32) return std::nullopt;
    weights->scales = one;
    return weights;
  }
  const Tensor codes = stored_constant(rw, cast.inputs[0]);
  const bool holds_codes = is_whole_byte_code(codes.dtype()) || is_code(codes.dtype());
  if (!holds_codes || codes.dtype() == DType::kF8E8 || codes.size() < 2) return std::nullopt;
  return classified(codes, one, {});
}

// The constant `value`, unless it would enlarge the codes.
Tensor parameter_for(const Rewriter& rw, ValueId value, const QuantizedWeights& weights) {
  const Tensor parameter = small_constant(rw, value);
  const Shape& shape = weights.codes.shape();
  return parameter && broadcast_shapes(shape, parameter.shape()) == shape ? parameter : Tensor{};
}

MaybeWeights after_centring(const Rewriter& rw, const Node& sub) {
  MaybeWeights weights = unscaled_weights(rw, sub.inputs[0]);
  if (!weights || weights->zero_points || !weights->encoding.is_integer()) return std::nullopt;
  const Tensor zero_points = parameter_for(rw, sub.inputs[1], *weights);
  if (!zero_points) return std::nullopt;
  weights->zero_points = zero_points.contiguous(weights->codes.dtype());
  const bool are_codes =
      weights->zero_points.contiguous(zero_points.dtype()) == zero_points.contiguous();
  return are_codes ? MaybeWeights(reclassified(*weights)) : std::nullopt;
}

MaybeWeights after_scaling(const Rewriter& rw, const Node& mul) {
  for (size_t side = 0; side < 2; ++side) {
    MaybeWeights weights = unscaled_weights(rw, mul.inputs[side]);
    if (!weights) continue;
    weights->scales = parameter_for(rw, mul.inputs[1 - side], *weights);
    if (weights->scales) return reclassified(*weights);
  }
  return std::nullopt;
}

MaybeWeights after_transpose(const Rewriter& rw, const Node& transpose) {
  const MaybeWeights weights = find_quantized_weights(rw, transpose.inputs[0]);
  if (!weights) return std::nullopt;
  return weights->transposed(ops::transpose_order(transpose.attributes, weights->codes.rank()));
}

// Whether all but the first of a node's operands are constants.
bool has_constant_parameters(const Module& module, const Node& node) {
  return std::all_of(node.inputs.begin() + 1, node.inputs.end(),
                     [&](ValueId id) { return id == kAbsent || module.constant(id); });
}

// A matrix whose rows are filled up to a whole number of blocks.
MaybeWeights after_padding(const Rewriter& rw, const Node& pad) {
  MaybeWeights weights = unscaled_weights(rw, pad.inputs[0]);
  if (!weights || weights->zero_points || !weights->encoding.is_integer() ||
      weights->codes.rank() != 2 || pad.input(2) != kAbsent ||
      pad.attributes.text("mode", "constant") != "constant" ||
      !has_constant_parameters(rw.module(), pad)) {
    return std::nullopt;
  }
  const auto [before, after] = ops::padding(ops::Query(pad, rw.module()));
  const Shape shape = weights->codes.shape();
  if (before != Dims{0, 0} || after[0] != 0 || after[1] < 0 || after[1] > shape[1])
    return std::nullopt;
  weights->codes = zero_padded(weights->codes, {shape[0], shape[1] + after[1]});
  return weights;
}

// Those rows, cut into their blocks before they are scaled; or codes that are put together.
MaybeWeights after_reshape(Rewriter& rw, const Node& reshape) {
  if (const Tensor codes = read_code_planes(rw, reshape))
    return classified(codes, Tensor::scalar(1.0F), {});
  MaybeWeights weights = unscaled_weights(rw, reshape.inputs[0]);
  if (!weights || weights->zero_points) return std::nullopt;
  const std::optional<Shape> shape = rw.infer(reshape)[0].shape;
  if (!shape || shape->contains(kDynamic)) return std::nullopt;
  weights->codes = reshaped(weights->codes, *shape);
  return weights;
}

// The same matrix, whose last block is cut short again.
MaybeWeights after_slice(const Rewriter& rw, const Node& slice) {
  MaybeWeights weights = find_quantized_weights(rw, slice.inputs[0]);
  if (!weights || !weights->has_blocks() || weights->codes.rank() != 2 || weights->axis != 1 ||
      !has_constant_parameters(rw.module(), slice)) {
    return std::nullopt;
  }
  const auto [start, count, step] = ops::slice_bounds(ops::Query(slice, rw.module()));
  const Shape blocks{count[0], divide_up(count[1], weights->encoding.block)};
  if (start != Dims{0, 0} || step != Dims{1, 1} || blocks != weights->scales.shape())
    return std::nullopt;
  weights->codes = sliced(weights->codes, 1, 0, count[1]);
  return weights;
}

// One direction's share of a recurrent layer's weights.
MaybeWeights after_selection(const Rewriter& rw, const Node& gather) {
  MaybeWeights weights = find_quantized_weights(rw, gather.inputs[0]);
  const Tensor* index = rw.module().constant(gather.inputs[1]);
  if (!weights || weights->has_blocks() || !index || index->rank() != 0 ||
      gather.attributes.integer("axis", 0) != 0) {
    return std::nullopt;
  }
  const int64_t rank = weights->codes.rank();
  const auto place = scalar_of<int64_t>(*index);
  if (place < 0 || place >= weights->codes.shape()[0]) return std::nullopt;
  for (Tensor* part : {&weights->codes, &weights->scales, &weights->zero_points}) {
    if (part->rank() == rank) *part = selected(*part, 0, part->shape()[0] == 1 ? 0 : place);
  }
  return reclassified(*weights);
}

// A matrix with a row for each block, reshaped to have one for each output channel.
ValueId lift_blocks(Rewriter& rw, const Node& reshape) {
  MaybeWeights weights = find_quantized_weights(rw, reshape.inputs[0]);
  if (!weights || weights->has_blocks() || weights->codes.rank() != 2) return kAbsent;
  const std::optional<Shape> shape = rw.infer(reshape)[0].shape;
  const int64_t rows = weights->codes.shape()[0];
  const int64_t block = weights->codes.shape()[1];
  if (!shape || shape->size() < 2 || shape->elements() <= 0 || rows % (*shape)[0] != 0)
    return kAbsent;
  const Shape blocks{(*shape)[0], rows / (*shape)[0]};
  for (Tensor* parameter : {&weights->scales, &weights->zero_points}) {
    if (!*parameter) continue;
    if (parameter->size() != 1 && parameter->shape() != Shape{rows, 1}) return kAbsent;
    *parameter = reshaped(broadcast_to(*parameter, {rows, 1}), blocks);
  }
  weights->codes = reshaped(weights->codes, {blocks[0], blocks[1] * block});
  weights->encoding.per = Granularity::kBlock;
  weights->encoding.block = static_cast<int>(block);
  weights->axis = 1;
  const ValueId matrix = add_quantized_weights(rw, *weights);
  if (shape->size() == 2) return matrix;
  return rw.add(Op::Reshape, {matrix, rw.ints({shape->begin(), shape->end()})});
}

// (Cast(Gather(codes, i)) - zero point) * Gather(scales, i), with or without that zero point.
ValueId lift_table(Rewriter& rw, const Node& mul) {
  const Node* centring = rw.producer(mul.inputs[0], Op::Sub);
  const Tensor* zero = centring ? rw.module().constant(centring->inputs[1]) : nullptr;
  const bool is_centred =
      zero && zero->rank() <= 1 && zero->size() == 1 && scalar_of<double>(*zero) == 128;
  const Node* cast = rw.producer((is_centred ? *centring : mul).inputs[0], Op::Cast);
  const Node* rows = cast ? rw.producer(cast->inputs[0], Op::Gather) : nullptr;
  const Node* factors = rw.producer(mul.inputs[1], Op::Gather);
  if (!rows || !factors || rows->inputs[1] != factors->inputs[1] ||
      rows->attributes.integer("axis", 0) != 0 || factors->attributes.integer("axis", 0) != 0) {
    return kAbsent;
  }
  const Tensor codes = stored_constant(rw, rows->inputs[0]);
  const Tensor* scales = rw.module().constant(factors->inputs[0]);
  if (!is_whole_byte_code(codes.dtype()) || (is_centred && codes.dtype() != DType::kU8) ||
      codes.rank() == 0 || !scales || !is_float(scales->dtype()) ||
      scales->shape() != Shape{codes.shape()[0]} + Shape::filled(codes.rank() - 1, 1)) {
    return kAbsent;
  }
  const Tensor zero_point = is_centred ? zero->view({}, {}).contiguous(DType::kU8) : Tensor{};
  const ValueId table = add_quantized_weights(rw, classified(codes, *scales, zero_point));
  return rw.add({.op = Op::Gather, .inputs = {table, rows->inputs[1]}, .origin = rows->origin},
                1)[0];
}

}  // namespace

Tensor stored_constant(const Rewriter& rw, ValueId value) {
  const Node* transpose = rw.producer(value, Op::Transpose);
  const Tensor* constant = rw.module().constant(transpose ? transpose->inputs[0] : value);
  if (!constant) return {};
  if (!transpose) return *constant;
  return permuted(*constant, ops::transpose_order(transpose->attributes, constant->rank()));
}

QuantizedWeights classified(Tensor codes, Tensor scales, Tensor zero_points, int64_t block,
                            int64_t axis) {
  const Encoding encoding{codes.dtype(), bits_of(codes), {}, static_cast<int>(block)};
  return reclassified(
      {std::move(codes), std::move(scales), std::move(zero_points), encoding, axis});
}

ValueId lift_weights(Rewriter& rw, const Node& node) {
  MaybeWeights weights;
  switch (node.op) {
    case Op::Cast:
      weights = after_cast(rw, node);
      break;
    case Op::Sub:
      weights = after_centring(rw, node);
      break;
    case Op::Mul:
      weights = after_scaling(rw, node);
      if (!weights) return lift_table(rw, node);
      break;
    case Op::Transpose:
      weights = after_transpose(rw, node);
      break;
    case Op::Pad:
      weights = after_padding(rw, node);
      break;
    case Op::Slice:
      weights = after_slice(rw, node);
      break;
    case Op::Gather:
      weights = after_selection(rw, node);
      break;
    case Op::Reshape:
      weights = after_reshape(rw, node);
      if (!weights) return lift_blocks(rw, node);
      break;
    default:
      break;
  }
  return weights ? add_quantized_weights(rw, *weights) : kAbsent;
}

}  // namespace narrowcast::passes
