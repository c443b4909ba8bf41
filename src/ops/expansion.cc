#include "ops/expansion.h"

#include <numeric>

#include "base/errors.h"
#include "ops/registry.h"
#include "tensor/views.h"

namespace narrowcast::ops {

Term Term::apply(Op op, std::initializer_list<Term> others, ir::Attributes attributes) const {
  ValueIds inputs{id};
  for (const Term& other : others) inputs.push_back(other.id);
  return {builder, builder->add(op, std::move(inputs), std::move(attributes))};
}

Term Term::slice(int64_t axis, int64_t first, int64_t last) const {
  return apply(Op::Slice, {ints({first}), ints({last}), ints({axis})});
}

Term Term::size_along(int64_t axis) const {
  return apply(Op::Shape).apply(Op::Gather, {ints({axis})});
}

Term Term::axes_from(int64_t first) const {
  const std::optional<int64_t> known = rank();
  if (first >= 0 && !known) {
    const Term end = apply(Op::Shape).apply(Op::Size);
    return end.scalar(static_cast<double>(first)).apply(Op::Range, {end, end.scalar(1)});
  }
  if (first < -Dims::kMaxRank || first > Dims::kMaxRank) fail("axis {} is out of range", first);
  const Dims axes = Dims::range(first, first < 0 ? 0 : known.value_or(0));
  return ints({axes.begin(), axes.end()});
}

Term Term::along_channels_of(Term image) const {
  if (const std::optional<int64_t> image_rank = image.rank()) {
    ir::Ints shape(std::max<int64_t>(*image_rank - 1, 1), 1);
    shape[0] = -1;
    return apply(Op::Reshape, {ints(shape)});
  }
  const Term ones = image.axes_from(2) * 0 + 1;
  return apply(Op::Reshape, {ints({-1}).apply(Op::Concat, {ones}, {{"axis", 0}})});
}

int64_t Term::known_size(int64_t axis) const {
  const std::optional<Shape>& shape = builder->module().shape(id);
  return shape ? (*shape)[resolve_axis(axis, shape->size())] : kDynamic;
}

Term Term::with_rank(int64_t expected) const {
  const ir::Value& value = builder->module().values[id];
  if (!value.type.shape) return reshaped(ints(ir::Ints(expected, 0)));
  if (value.type.shape->size() != expected) {
    fail("{} has shape {}; expected rank {}",
         value.name.empty() ? "an input" : in_quotes(value.name), to_string(*value.type.shape),
         expected);
  }
  return *this;
}

Term Term::transposed(const ir::Ints& order) const {
  return apply(Op::Transpose, {}, {{"perm", order}});
}

Term Term::padded(int64_t axis, Term before, Term after, double filler) const {
  return apply(Op::Pad, {concat({before, after}, 0), scalar(filler), ints({axis})});
}

Term concat(const std::vector<Term>& parts, int64_t axis) {
  ValueIds inputs;
  for (const Term& part : parts) inputs.push_back(part.id);
  Builder* builder = parts.front().builder;
  return {builder, builder->add(Op::Concat, std::move(inputs), {{"axis", axis}})};
}

Term count_up_to(Term count) {
  const Term end = count.rank() == 0 ? count : count.reshaped(count.ints({}));
  return end.scalar(0).apply(Op::Range, {end, end.scalar(1)});
}

ValueIds Expansion::of(Builder& builder, const ir::Node& node) {
  Expansion expansion(builder, node);
  definition(node.op).expand(expansion);
  ValueIds results = std::move(expansion.results_);
  results.resize(node.outputs.size(), kAbsent);
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i] == kAbsent && expansion.wants(i)) fail("output {} is not supported", i);
  }
  return results;
}

}  // namespace narrowcast::ops
