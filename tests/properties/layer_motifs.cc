#include <cmath>

#include "properties/motifs.h"

namespace narrowcast::test {
namespace {

// Weights whose products keep the size of the values, in one of the forms that files store.
Term kernel(Dice& dice, Term x, const Shape& shape, int64_t column_axis) {
  const auto terms = static_cast<double>(shape.without(column_axis).elements());
  const double bound = 2 / std::sqrt(terms + 1);
  if (dice.flag()) return dice.weights(x, shape, -bound, bound);
  if (dice.one_in(4)) return dice.input(*x.builder, x.dtype(), shape, -bound, bound);
  const Shape each = dice.flag() ? Shape{shape[column_axis]} : Shape{};
  const DType dtype = dice.pick({DType::kI8, DType::kI8, DType::kU8, DType::kI4});
  const double reach = dtype == DType::kI4 ? 7 : dice.pick({63, 127});
  const double middle = dtype == DType::kU8 ? 128 : 0;
  const Term scale = dice.constant(x, DType::kF32, each, bound / reach / 2, bound / reach);
  const Term zero_point = dice.constant(x, dtype, each, middle - dice.real(0, 2), middle);
  return dice.constant(x, dtype, shape, middle - reach, middle + reach)
      .apply(Op::DequantizeLinear, {scale, zero_point}, {{"axis", column_axis}})
      .cast(x.dtype());
}

Term perhaps_fake_quantized(Dice& dice, Term x) {
  return dice.one_in(3) ? fake_quantized(dice, x) : x;
}

Term matmul(Dice& dice, Term x) {
  x = perhaps_fake_quantized(dice, x.rank() == 0 ? x.unsqueezed({0}) : x);
  const Shape shape = shape_of(x);
  if (dice.one_in(4)) {
    const Shape batch = shape.slice(0, std::max<int64_t>(shape.size() - 2, 0));
    const Shape other = dice.one_in(4) ? Shape{shape.back()}
                                       : batch.from(dice.between(0, batch.size())) +
                                             Shape{shape.back(), dice.size()};
    return x.apply(Op::MatMul, {dice.operand(x, other)});
  }
  return x.apply(Op::MatMul, {kernel(dice, x, {shape.back(), dice.size()}, 1)});
}

Term gemm(Dice& dice, Term x) {
  x = perhaps_fake_quantized(dice, dice.with_rank(x, 2));
  const int64_t flips_x = dice.one_in(4);
  const int64_t flips_weights = dice.flag();
  const int64_t depth = shape_of(x)[1 - flips_x];
  const int64_t columns = dice.size();
  const Term weights =
      flips_weights ? kernel(dice, x, {columns, depth}, 0) : kernel(dice, x, {depth, columns}, 1);
  return x.apply(Op::Gemm, {weights, dice.flag() ? dice.operand(x, {columns}) : Term{}},
                 {{"transA", flips_x},
                  {"transB", flips_weights},
                  {"alpha", dice.pick({1.0F, 0.75F})},
                  {"beta", dice.pick({1.0F, -0.5F})}});
}

Term integer_matmul(Dice& dice, Term x) {
  const Term rows = dice.with_rank(x, dice.between(2, 3)).cast(DType::kF32);
  const ir::ValueIds parts =
      x.builder->add({.op = Op::DynamicQuantizeLinear, .inputs = {rows.id}}, 3);
  const Term weights =
      dice.constant(x, DType::kI8, {shape_of(rows).back(), dice.size()}, -128, 127);
  const Term sums{x.builder, x.builder->add(Op::MatMulInteger, {parts[0], weights.id, parts[2]})};
  return sums.cast(DType::kF32) * (Term{x.builder, parts[1]} * 0.003);
}

Term image(Dice& dice, Term x) {
  return perhaps_fake_quantized(dice, dice.with_rank(x, dice.pick({3, 4, 4, 4, 5})));
}

// Windows that fit the image even where they are dilated.
ir::Attributes window(Dice& dice, Term x, bool dilates) {
  ir::Ints sizes;
  ir::Ints dilations;
  ir::Ints pads;
  for (const int64_t size : shape_of(x).from(2)) {
    sizes.push_back(dice.between(1, std::min<int64_t>(size, 3)));
    dilations.push_back(dilates && size > 4 ? dice.between(1, 2) : 1);
  }
  for (size_t i = 0; i < 2 * sizes.size(); ++i) {
    pads.push_back(dice.between(0, sizes[i % sizes.size()] - 1));
  }
  ir::Attributes attributes{{"kernel_shape", sizes},
                            {"strides", dice.ints(std::ssize(sizes), 1, 2)}};
  if (dilates) attributes.set("dilations", dilations);
  if (!dilates && dice.one_in(4)) {
    attributes.set("auto_pad", dice.pick({"SAME_UPPER", "SAME_LOWER", "VALID"}));
  } else {
    attributes.set("pads", pads);
  }
  return attributes;
}

Term channel_norm(Dice& dice, Term x) {
  if (shape_of(x).size() < 3) x = dice.with_rank(x, 4);
  const auto vector = [&](double low) { return dice.weights(x, {shape_of(x)[1]}, low, 1.5); };
  if (dice.one_in(4)) return x.apply(Op::InstanceNormalization, {vector(-1), vector(-1)});
  return x.apply(Op::BatchNormalization, {vector(-1), vector(-1), vector(-1), vector(0.5)});
}

Term convolution(Dice& dice, Term x) {
  x = image(dice, x);
  const int64_t channels = shape_of(x)[1];
  const auto groups = dice.pick<int64_t>({1, 1, channels, channels % 2 == 0 ? 2 : 1});
  const int64_t each = groups > 2 ? dice.between(1, 2) : dice.size();
  ir::Attributes attributes = window(dice, x, dice.flag());
  attributes.set("group", groups);
  const Shape taps = attributes.dims("kernel_shape", {});
  const Term bias = dice.flag() ? dice.weights(x, {groups * each}) : Term{};
  const int64_t depth = channels / std::max<int64_t>(groups, 1);
  if (dice.one_in(5)) {
    const Term weights = kernel(dice, x, Shape{channels, each} + taps, 1);
    return x.apply(Op::ConvTranspose, {weights, bias}, attributes);
  }
  const Term weights = kernel(dice, x, Shape{groups * each, depth} + taps, 0);
  const Term y = x.apply(Op::Conv, {weights, bias}, attributes);
  return dice.one_in(3) ? channel_norm(dice, y) : y;
}

Term pool(Dice& dice, Term x) {
  x = image(dice, x);
  if (dice.one_in(4)) return x.apply(dice.pick({Op::GlobalAveragePool, Op::GlobalMaxPool}));
  const Op op = dice.pick({Op::MaxPool, Op::AveragePool});
  ir::Attributes attributes = window(dice, x, dice.one_in(3));
  if (attributes.has("pads")) attributes.set("ceil_mode", dice.flag());
  if (op == Op::AveragePool) attributes.set("count_include_pad", dice.flag());
  return perhaps_fake_quantized(dice, x.apply(op, {}, attributes));
}

Term reduction(Dice& dice, Term x) {
  ir::Ints axes = dice.permutation(shape_of(x).size());
  axes.resize(dice.between(1, std::min<int64_t>(std::ssize(axes), 3)));
  const Op op =
      dice.pick({Op::ReduceSum, Op::ReduceMean, Op::ReduceMax, Op::ReduceMin, Op::ReduceProd,
                 Op::ReduceL1, Op::ReduceL2, Op::ReduceSumSquare, Op::ReduceLogSumExp});
  return x.apply(op, {x.ints(axes)}, {{"keepdims", dice.flag()}});
}

Term attention(Dice& dice, Term x) {
  x = dice.with_rank(x, 4);
  const Shape shape = shape_of(x);
  const Shape keys_shape{shape[0], dice.one_in(4) ? 1 : shape[1], dice.size(), shape[3]};
  const Term keys = dice.operand(x, keys_shape);
  const Term values = dice.operand(x, keys_shape.slice(0, 3) + Shape{dice.size()});
  if (dice.one_in(3)) return x.apply(Op::Attention, {keys, values}, {{"is_causal", dice.flag()}});
  Term scores = x.apply(Op::MatMul, {keys.transposed({0, 1, 3, 2})}) * dice.real(0.1, 0.5);
  if (dice.flag()) scores = scores + dice.partner(scores);
  return scores.apply(Op::Softmax, {}, {{"axis", dice.pick({-1, -1, 3, 2})}})
      .apply(Op::MatMul, {values});
}

Term einsum(Dice& dice, Term x) {
  x = dice.with_rank(x, 3);
  const char* equation = dice.pick({"bij,jk->bik", "bij,jk->kb", "...j,jk", "bij,jk->jib"});
  return x.apply(Op::Einsum, {kernel(dice, x, {shape_of(x)[2], dice.size()}, 1)},
                 {{"equation", equation}});
}

Term recurrence(Dice& dice, Term x) {
  x = dice.with_rank(x, 3);
  const auto [op, gates] =
      dice.pick<std::pair<Op, int>>({{Op::RNN, 1}, {Op::GRU, 3}, {Op::LSTM, 4}});
  const std::string direction = dice.pick({"forward", "reverse", "bidirectional"});
  const int64_t ways = direction == "bidirectional" ? 2 : 1;
  const int64_t hidden = dice.size();
  const auto weights = [&](const Shape& shape) { return dice.weights(x, shape, -0.3, 0.3); };
  return x.apply(
      op,
      {weights({ways, gates * hidden, shape_of(x)[2]}), weights({ways, gates * hidden, hidden}),
       dice.flag() ? weights({ways, 2 * gates * hidden}) : Term{}},
      {{"hidden_size", hidden}, {"direction", direction}});
}

constexpr Motif kLayerMotifs[] = {
    matmul,      matmul,      matmul,       gemm,   integer_matmul, convolution,
    convolution, convolution, channel_norm, pool,   pool,           reduction,
    reduction,   attention,   attention,    einsum, recurrence,
};

}  // namespace

std::span<const Motif> layer_motifs() { return kLayerMotifs; }

}  // namespace narrowcast::test
