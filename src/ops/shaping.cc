#include "ops/shaping.h"

#include "base/errors.h"
#include "tensor/views.h"

namespace narrowcast::ops {

Term with_sizes(Term x, const std::vector<Term>& sizes) {
  const Term shape = sizes.empty() ? x.ints({}) : concat(sizes, 0);
  return x.apply(Op::Reshape, {shape}, {{"allowzero", 1}});
}

Term sizes_of(Term x, int64_t first, int64_t last) {
  return x.apply(Op::Shape, {}, {{"start", first}, {"end", last}});
}

Term product_of(Term sizes) { return sizes.apply(Op::ReduceProd, {sizes.ints({0})}); }

Term along(Term vector, int64_t axis, Term like) {
  if (const std::optional<int64_t> rank = like.rank()) axis = resolve_axis(axis, *rank) - *rank;
  if (axis < -Dims::kMaxRank || axis >= Dims::kMaxRank) fail("axis {} is out of range", axis);
  const Term ones = axis < 0 ? like.ints(ir::Ints(-axis - 1, 1)) : like.axes_from(axis + 1) * 0 + 1;
  return with_sizes(vector, {vector.size_along(0), ones});
}

Term transposed_matrices(Term x) {
  if (const std::optional<int64_t> rank = x.rank()) {
    if (*rank < 2) return x;
    const Dims order = axis_last(*rank, *rank - 2);
    return x.transposed({order.begin(), order.end()});
  }
  const Term batch = sizes_of(x, 0, -2);
  const Term matrices = with_sizes(x, {product_of(batch), x.size_along(-2), x.size_along(-1)});
  return with_sizes(matrices.transposed({0, 2, 1}), {batch, x.size_along(-1), x.size_along(-2)});
}

Term filled_like(Term like, Term value) { return value.apply(Op::Expand, {like.apply(Op::Shape)}); }

}  // namespace narrowcast::ops
