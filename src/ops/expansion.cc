#include "ops/expansion.h"

#include <numeric>

#include "base/errors.h"
#include "ops/registry.h"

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
