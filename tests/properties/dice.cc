#include "properties/dice.h"

#include <cmath>

#include "base/errors.h"

namespace narrowcast::test {

Shape shape_of(Term x) {
  const std::optional<Shape>& shape = x.builder->module().shape(x.id);
  if (!shape || shape->contains(kDynamic)) fail("the shape is not known");
  return *shape;
}

int64_t Dice::between(int64_t low, int64_t high) {
  if (high < low) fail("there is nothing to choose from");
  return low + static_cast<int64_t>(generator_() % (high - low + 1));
}

double Dice::real(double low, double high) {
  return std::uniform_real_distribution(low, high)(generator_);
}

ir::Ints Dice::ints(int64_t count, int64_t low, int64_t high) {
  ir::Ints drawn(count);
  for (int64_t& value : drawn) value = between(low, high);
  return drawn;
}

ir::Ints Dice::permutation(int64_t count) {
  Dims order = Dims::range(0, count);
  std::ranges::shuffle(order, generator_);
  return {order.begin(), order.end()};
}

int64_t Dice::size() { return pick({1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9, 12, 16, 17, 33}); }

DType Dice::float_type() {
  return one_in(4) ? pick({DType::kF16, DType::kF16, DType::kBF16, DType::kF64}) : DType::kF32;
}

int64_t Dice::axis(Term x) { return between(-shape_of(x).size(), shape_of(x).size() - 1); }

Tensor Dice::tensor(DType dtype, const Shape& shape, double low, double high) {
  if (shape.elements() > 50'000) fail("the tensor would slow the tests");
  std::vector<double> elements(shape.elements());
  for (double& element : elements) {
    element = is_float(dtype) ? real(low, high) : std::floor(real(low, high + 1));
  }
  return Tensor::of(shape, elements).contiguous(dtype);
}

Term Dice::constant(Term like, DType dtype, const Shape& shape, double low, double high) {
  return {like.builder, like.builder->constant(tensor(dtype, shape, low, high))};
}

Term Dice::weights(Term like, const Shape& shape, double low, double high) {
  const DType stored = one_in(8) ? DType::kF16 : like.dtype();
  return constant(like, stored, shape, low, high).cast(like.dtype());
}

Term Dice::input(ops::Builder& builder, DType dtype, const Shape& shape, double low, double high) {
  inputs.push_back(tensor(dtype, shape, low, high));
  return {&builder, builder.add_input({"x" + std::to_string(inputs.size()), dtype, shape})};
}

Term Dice::operand(Term like, const Shape& shape) {
  for (const ir::ValueId id : values) {
    const Term earlier{like.builder, id};
    if (shape_of(earlier) == shape && flag()) return earlier.cast(like.dtype());
  }
  if (one_in(3)) return input(*like.builder, like.dtype(), shape);
  return one_in(5) ? weights(like, shape).apply(ir::Op::Neg) : weights(like, shape);
}

Term Dice::partner(Term x) {
  Shape shape = shape_of(x);
  if (one_in(3)) return operand(x, shape);
  for (int64_t& size : shape) size = flag() ? size : 1;
  return operand(x, shape.from(between(0, shape.size())));
}

Term Dice::with_rank(Term x, int64_t rank) {
  if (x.rank() == rank) return x;
  ir::Ints sizes(rank, 1);
  int64_t rest = shape_of(x).elements();
  for (int64_t factor = 2; rest > 1; ++factor) {
    for (; rest % factor == 0; rest /= factor) sizes[between(0, rank - 1)] *= factor;
  }
  if (flag()) sizes[between(0, rank - 1)] = -1;
  return x.reshaped(x.ints(sizes));
}

}  // namespace narrowcast::test
