#include "ops/random.h"

#include "base/errors.h"
#include "ops/checks.h"
#include "ops/registry.h"
#include "ops/shaping.h"

namespace narrowcast::ops {
namespace {

DType noise_type(const Query& q) {
  const DType dtype = q.attributes().dtype("dtype", DType::kF32);
  if (!is_float(dtype)) fail("dtype is {}; expected a floating-point type", name_of(dtype));
  return dtype;
}

ir::Type noise(const Query& q, size_t) {
  const Shape shape = q.attributes().dims("shape", {});
  for (const int64_t size : shape) {
    if (size < 0) fail("a size cannot be {}", size);
  }
  return {noise_type(q), shape};
}

ir::Type noise_like(const Query& q, size_t) { return shaped_like_first(q, noise_type(q)); }

// From 0 up to 1, with the seed of the node that is being expanded.
Term uniform_like(const Expansion& e, Term like) {
  ir::Attributes attributes = e.attributes();
  attributes.set("dtype", ir::number_of(DType::kF64));
  return like.apply(Op::RandomUniformLike, {}, attributes);
}

void bernoulli(Expansion& e) {
  const Term chance = e.input(0);
  const Term is_one = uniform_like(e, chance).apply(Op::Less, {chance.cast(DType::kF64)});
  e.result(is_one.cast(e.attributes().dtype("dtype", chance.dtype())));
}

// Inverse transform sampling: the class is the number of cumulative probabilities that the draw
// reaches.
void multinomial(Expansion& e) {
  const DType dtype = e.attributes().dtype("dtype", DType::kI32);
  if (dtype != DType::kI32 && dtype != DType::kI64) {
    fail("dtype is {}; expected int32 or int64", name_of(dtype));
  }
  const Term chances = e.input(0).with_rank(2).cast(DType::kF64).apply(Op::Softmax).unsqueezed({1});
  const Term last = chances.ints({-1});
  const Term totals = chances.apply(Op::CumSum, {last});
  const Term count = chances.ints({count_attribute(e.attributes(), "sample_size", 1), 1});
  const Term shape = concat({chances.size_along(0), count}, 0);
  const Term draws = uniform_like(e, chances.scalar(0).apply(Op::Expand, {shape}));
  const Term passed = totals.slice(2, 0, -1).apply(Op::LessOrEqual, {draws});
  e.result(passed.cast(dtype).apply(Op::ReduceSum, {last}, {{"keepdims", 0}}));
}

constexpr Definition kRandomOperators[] = {
    core(Op::RandomNormal, noise, Role::kShape),
    core(Op::RandomUniform, noise, Role::kShape),
    core(Op::RandomNormalLike, noise_like, Role::kShape),
    core(Op::RandomUniformLike, noise_like, Role::kShape),
    expanded(Op::Bernoulli, bernoulli),
    expanded(Op::Multinomial, multinomial),
};

}  // namespace

std::span<const Definition> random_operators() { return kRandomOperators; }

}  // namespace narrowcast::ops
