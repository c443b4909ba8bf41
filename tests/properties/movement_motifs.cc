#include "properties/motifs.h"

namespace narrowcast::test {
namespace {

int64_t size_along(Term x, int64_t axis) {
  const Shape shape = shape_of(x);
  return shape[axis < 0 ? axis + shape.size() : axis];
}

Term indices(Dice& dice, Term x, int64_t axis, const Shape& shape) {
  const auto size = static_cast<double>(size_along(x, axis));
  const DType dtype = dice.pick({DType::kI32, DType::kI64});
  return dice.flag() ? dice.constant(x, dtype, shape, -size, size - 1)
                     : dice.input(*x.builder, dtype, shape, -size, size - 1);
}

Term transpose(Dice& dice, Term x) {
  if (shape_of(x).size() < 2 || dice.one_in(5)) return x.apply(Op::Transpose);
  return x.transposed(dice.permutation(shape_of(x).size()));
}

Term reshape(Dice& dice, Term x) {
  switch (dice.between(0, 4)) {
    case 0:
      return x.apply(Op::Flatten, {}, {{"axis", dice.axis(x)}});
    case 1:
      return x.unsqueezed({dice.axis(x)});
    case 2:
      return x.apply(Op::Squeeze);
    case 3:
      return x.reshaped(ops::concat({x.size_along(dice.axis(x)), x.ints({-1})}, 0));
    default:
      return dice.with_rank(x, dice.between(1, 5));
  }
}

Term retype(Dice& dice, Term x) { return x.cast(dice.float_type()); }

Term slice(Dice& dice, Term x) {
  const int64_t axis = dice.axis(x);
  const int64_t size = size_along(x, axis);
  const int64_t step = dice.pick({1, 1, 2, 3, -1, -2});
  int64_t first = dice.between(0, size / 2);
  int64_t last =
      dice.one_in(12) ? first : dice.pick({size, INT64_MAX, dice.between(first, size) + 1});
  if (step < 0) {
    first = -1 - first;
    last = dice.pick({INT64_MIN, -1 - last});
  }
  return x.apply(Op::Slice, {x.ints({first}), x.ints({last}), x.ints({axis}), x.ints({step})});
}

Term split(Dice& dice, Term x) {
  const int64_t axis = dice.axis(x);
  const int64_t first = dice.between(1, size_along(x, axis) - 1);
  const Term sizes = x.ints({first, size_along(x, axis) - first});
  const ir::ValueIds parts = x.builder->add({Op::Split, {x.id, sizes.id}, {}, {{"axis", axis}}}, 2);
  if (dice.flag()) return {x.builder, dice.pick(parts)};
  return ops::concat({{x.builder, parts[1]}, {x.builder, parts[0]}}, axis);
}

Term join(Dice& dice, Term x) {
  Shape shape = shape_of(x);
  const int64_t axis = dice.between(0, shape.size() - 1);
  if (dice.flag()) shape[axis] = dice.between(0, 3);
  return ops::concat({dice.operand(x, shape), x}, axis);
}

Term repeat(Dice& dice, Term x) {
  const Shape shape = shape_of(x);
  if (dice.flag()) return x.apply(Op::Tile, {x.ints(dice.ints(shape.size(), 1, 2))});
  ir::Ints larger{dice.between(1, 2)};
  for (const int64_t size : shape) larger.push_back(size == 1 ? dice.between(1, 4) : 1);
  return x.apply(Op::Expand, {x.ints(larger)});
}

Term pad(Dice& dice, Term x) {
  const std::string mode = dice.pick({"constant", "constant", "edge", "reflect", "wrap"});
  const int64_t axis = dice.axis(x);
  const int64_t most = std::min<int64_t>(size_along(x, axis) - 1, 3);
  const Term pads = x.ints(dice.ints(2, mode == "constant" && most > 1 ? -1 : 0, most));
  return x.apply(Op::Pad, {pads, x.scalar(dice.real(-1, 1)), x.ints({axis})}, {{"mode", mode}});
}

Term gather(Dice& dice, Term x) {
  const int64_t axis = dice.axis(x);
  if (dice.one_in(3)) {
    return x.apply(Op::GatherElements, {indices(dice, x, axis, shape_of(x))}, {{"axis", axis}});
  }
  const Shape shape = dice.pick({Shape{}, Shape{1}, Shape{dice.size()}, Shape{2, 3}});
  if (dice.one_in(4)) {
    return x.apply(Op::GatherND, {indices(dice, x, 0, shape + Shape{1}).cast(DType::kI64)});
  }
  return x.apply(Op::Gather, {indices(dice, x, axis, shape)}, {{"axis", axis}});
}

Term scatter(Dice& dice, Term x) {
  const int64_t axis = dice.axis(x);
  return x.apply(Op::ScatterElements,
                 {indices(dice, x, axis, shape_of(x)), dice.operand(x, shape_of(x))},
                 {{"axis", axis}, {"reduction", dice.pick({"add", "max", "min"})}});
}

Term select(Dice& dice, Term x) {
  const int64_t axis = dice.axis(x);
  if (dice.flag()) {
    const Op op = dice.pick({Op::ArgMax, Op::ArgMin});
    return x.apply(op, {}, {{"axis", axis}, {"keepdims", dice.flag()}}).cast(x.dtype());
  }
  const Term count = x.ints({dice.between(1, size_along(x, axis))});
  const ir::Node top{Op::TopK, {x.id, count.id}, {}, {{"axis", axis}, {"largest", dice.flag()}}};
  return {x.builder, x.builder->add(top, 2)[0]};
}

Term triangle(Dice& dice, Term x) {
  return dice.with_rank(x, dice.between(2, 3))
      .apply(Op::Trilu, {dice.constant(x, DType::kI64, {}, -2, 2)}, {{"upper", dice.flag()}});
}

Term from_shape(Dice& dice, Term x) {
  const Tensor value = dice.tensor(x.dtype(), {1}, -1, 1);
  if (dice.flag()) return x + x.apply(Op::Shape).apply(Op::ConstantOfShape, {}, {{"value", value}});
  return x + (ops::count_up_to(x.size_along(-1)).cast(x.dtype()) * 0.125);
}

Term resize(Dice& dice, Term x) {
  const auto scale = [&] { return dice.pick({0.5F, 1.0F, 1.5F, 2.0F}); };
  const Term scales{x.builder,
                    x.builder->constant(Tensor::of<float>({4}, {1, 1, scale(), scale()}))};
  return dice.with_rank(x, 4).apply(
      Op::Resize, {Term{}, scales},
      {{"mode", dice.pick({"nearest", "linear"})},
       {"coordinate_transformation_mode", dice.pick({"half_pixel", "asymmetric"})}});
}

Term blocks(Dice& dice, Term x) {
  return dice.with_rank(x, 4).apply(dice.pick({Op::DepthToSpace, Op::SpaceToDepth}), {},
                                    {{"blocksize", 2}});
}

constexpr Motif kMovementMotifs[] = {
    transpose, transpose, transpose, reshape, reshape, retype,   slice,      slice,  split,  join,
    repeat,    pad,       gather,    scatter, select,  triangle, from_shape, resize, blocks,
};

}  // namespace

std::span<const Motif> movement_motifs() { return kMovementMotifs; }

}  // namespace narrowcast::test
