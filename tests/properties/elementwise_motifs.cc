#include <numbers>

#include "properties/motifs.h"

namespace narrowcast::test {
namespace {

Term positive(Term x) { return x.apply(Op::Abs) + 0.25; }

Term unary(Dice& dice, Term x) {
  return x.apply(
      dice.pick({Op::Abs,  Op::Atan,  Op::Ceil,     Op::Cos,         Op::Elu,       Op::Erf,
                 Op::Exp,  Op::Floor, Op::Gelu,     Op::HardSigmoid, Op::HardSwish, Op::Identity,
                 Op::Mish, Op::Neg,   Op::Relu,     Op::Round,       Op::Selu,      Op::Sigmoid,
                 Op::Sign, Op::Sin,   Op::Softplus, Op::Softsign,    Op::Tanh}));
}

Term of_positive(Dice& dice, Term x) {
  if (dice.flag()) return positive(x).apply(dice.pick({Op::Log, Op::Reciprocal, Op::Sqrt}));
  return positive(x).apply(Op::Pow, {x.scalar(dice.pick({-1.0, 0.5, 1.0, 1.5, 2.0, 3.0}))});
}

Term binary(Dice& dice, Term x) {
  const Term other = dice.partner(x);
  if (dice.one_in(6)) return x / positive(other);
  if (dice.one_in(10)) return x.apply(Op::PRelu, {other});
  const Op op = dice.pick({Op::Add, Op::Add, Op::Sub, Op::Mul, Op::Mul, Op::Max, Op::Min});
  return dice.flag() ? x.apply(op, {other}) : other.apply(op, {x});
}

Term variadic(Dice& dice, Term x) {
  return x.apply(dice.pick({Op::Sum, Op::Mean, Op::Max}), {dice.partner(x), dice.partner(x)});
}

Term activation(Dice& dice, Term x) {
  switch (dice.between(0, 6)) {
    case 0:
      return x.apply(Op::Clip, {x.scalar(dice.real(-1, 0.5)), x.scalar(dice.real(0, 2))});
    case 1:
      return x.apply(Op::LeakyRelu, {}, {{"alpha", static_cast<float>(dice.real(0, 1))}});
    case 2:
      return x * x.apply(Op::Sigmoid);
    case 3:
      return x * ((x / x.scalar(std::numbers::sqrt2)).apply(Op::Erf) + 1) * dice.pick({0.5, 0.4});
    case 4:
      return x.apply(Op::Gelu, {}, {{"approximate", "tanh"}});
    case 5:
      return x * (x + 3).apply(Op::Clip, {x.scalar(0), x.scalar(6)}) / x.scalar(6);
    default:
      return x.apply(Op::Relu);
  }
}

Term choice(Dice& dice, Term x) {
  const auto compare = [&] {
    const Op op = dice.pick({Op::Less, Op::Greater, Op::LessOrEqual, Op::GreaterOrEqual});
    return x.apply(op, {dice.partner(x)});
  };
  Term condition = compare();
  if (dice.flag()) condition = condition.apply(dice.pick({Op::And, Op::Or, Op::Xor}), {compare()});
  if (dice.flag()) condition = condition.apply(Op::Not);
  return dice.one_in(4) ? condition.cast(x.dtype()) : where(condition, x, dice.partner(x));
}

Term through_float(Dice& dice, Term x) {
  return x.cast(dice.pick({DType::kF16, DType::kBF16, DType::kF32, DType::kF64})).cast(x.dtype());
}

Term through_integer(Dice& dice, Term x) {
  const DType dtype = dice.pick({DType::kI8, DType::kU8, DType::kI16, DType::kI32, DType::kI64});
  const Term whole = (x.apply(Op::Sigmoid) * 10).cast(dtype);
  const Term other = dice.constant(x, dtype, dice.flag() ? Shape{} : shape_of(x), 1, 5);
  return whole.apply(dice.pick({Op::Add, Op::Sub, Op::Mul, Op::Div, Op::Mod}), {other})
      .cast(x.dtype());
}

Term along_axis(Dice& dice, Term x) {
  const int64_t axis = dice.axis(x);
  if (dice.one_in(4)) {
    const Term which{x.builder, x.builder->scalar(static_cast<double>(axis), DType::kI64)};
    return x.apply(Op::CumSum, {which}, {{"exclusive", dice.flag()}, {"reverse", dice.flag()}});
  }
  return x.apply(dice.pick({Op::Softmax, Op::Softmax, Op::LogSoftmax, Op::LpNormalization}), {},
                 {{"axis", axis}});
}

Term layer_norm(Dice& dice, Term x) {
  const int64_t rank = shape_of(x).size();
  const int64_t axis = dice.flag() ? rank - 1 : dice.between(0, rank - 1);
  const Shape row = shape_of(x).from(std::max<int64_t>(axis, 0));
  if (dice.one_in(3))
    return x.apply(Op::RMSNormalization, {dice.weights(x, row)}, {{"axis", axis}});
  return x.apply(Op::LayerNormalization, {dice.operand(x, row), dice.weights(x, row)},
                 {{"axis", axis}});
}

Term spelt_out_norm(Dice& dice, Term x) {
  const Term axes = x.ints({dice.one_in(4) ? dice.axis(x) : -1});
  const Term centred = dice.flag() ? x - x.apply(Op::ReduceMean, {axes}) : x;
  const Term squares = dice.flag() ? centred * centred : centred.apply(Op::Pow, {x.scalar(2)});
  const Term variance = squares.apply(Op::ReduceMean, {axes}) + 0.01;
  const Term spread =
      dice.flag() ? variance.apply(Op::Sqrt) : variance.apply(Op::Pow, {x.scalar(0.5)});
  const Term normal = dice.flag() ? centred / spread : centred * spread.apply(Op::Reciprocal);
  return (normal * dice.partner(x)) + dice.partner(x);
}

Term dynamically_fake_quantized(Dice&, Term x) {
  const ir::ValueIds parts =
      x.builder->add({.op = Op::DynamicQuantizeLinear, .inputs = {x.cast(DType::kF32).id}}, 3);
  return Term{x.builder, x.builder->add(Op::DequantizeLinear, parts)}.cast(x.dtype());
}

Term nested(Dice& dice, Term x) {
  for (int64_t left = dice.between(0, 2); left > 0; --left) {
    x = dice.pick(elementwise_motifs())(dice, x);
  }
  return x.apply(Op::Identity);
}

Term branch(Dice& dice, Term x) {
  ops::Builder& builder = *x.builder;
  const Term total = x.apply(Op::ReduceSum, {}, {{"keepdims", 0}});
  const Term condition = dice.one_in(3) ? dice.constant(x, DType::kBool, {}, 0, 1)
                                        : total.apply(Op::Less, {x.scalar(dice.real(-1, 1))});
  const auto body = [&] { return ir::ValueIds{nested(dice, x).id}; };
  ir::Node node{.op = Op::If, .inputs = {condition.id}};
  node.bodies = {builder.body({}, body), builder.body({}, body)};
  const ir::ValueId result = builder.add(std::move(node), 1)[0];
  builder.module().values[result].type.shape = shape_of(x);
  return {&builder, result};
}

// It carries `x`, and scans each iteration's sum.
Term loop(Dice& dice, Term x) {
  ops::Builder& builder = *x.builder;
  ir::Module& module = builder.module();
  const Term go = dice.constant(x, DType::kBool, {}, 1, 1);
  ir::Node node{.op = Op::Loop,
                .inputs = {dice.constant(x, DType::kI64, {}, 0, 3).id, go.id, x.id}};
  const ir::ValueIds ports{module.add({}), module.add({}), module.add({})};
  builder.type_loop_inputs(node, ports);
  module.values[ports[2]].type.shape = shape_of(x);
  node.bodies = {builder.body(ports, [&] {
    const Term next = nested(dice, {&builder, ports[2]}).apply(Op::Tanh) + x;
    const Term again =
        Term{&builder, ports[0]}.apply(Op::Less, {dice.constant(x, DType::kI64, {}, 0, 4)});
    return ir::ValueIds{again.id, next.id, next.apply(Op::ReduceSum, {}, {{"keepdims", 0}}).id};
  })};
  const ir::ValueIds results = builder.add(std::move(node), 2);
  module.values[results[0]].type.shape = shape_of(x);
  const Term sum = Term{&builder, results[1]}.apply(Op::ReduceSum, {}, {{"keepdims", 0}});
  return Term{&builder, results[0]} + (sum * 0.01);
}

constexpr Motif kElementwiseMotifs[] = {
    unary,
    unary,
    of_positive,
    binary,
    binary,
    binary,
    binary,
    variadic,
    activation,
    activation,
    choice,
    through_float,
    through_integer,
    along_axis,
    layer_norm,
    spelt_out_norm,
    fake_quantized,
    fake_quantized,
    dynamically_fake_quantized,
    branch,
    loop,
};

}  // namespace

Term fake_quantized(Dice& dice, Term x) {
  const bool is_signed = dice.flag();
  ir::Attributes attributes;
  Shape shape;
  if (dice.one_in(6)) {
    const int64_t axis = dice.between(0, shape_of(x).size() - 1);
    attributes.set("axis", axis);
    shape = {shape_of(x)[axis]};
  }
  // Often the same as another's, so that they cancel.
  const bool common = dice.flag();
  const Term scale = dice.constant(x, DType::kF32, shape, 0.013, common ? 0.013 : 0.05);
  const double middle = is_signed ? 0 : 128;
  const Term zero_point = dice.constant(x, is_signed ? DType::kI8 : DType::kU8, shape,
                                        middle - (common ? 0 : 100), middle);
  return x.cast(DType::kF32)
      .apply(Op::QuantizeLinear, {scale, zero_point}, attributes)
      .apply(Op::DequantizeLinear, {scale, zero_point}, attributes)
      .cast(x.dtype());
}

std::span<const Motif> elementwise_motifs() { return kElementwiseMotifs; }

}  // namespace narrowcast::test
