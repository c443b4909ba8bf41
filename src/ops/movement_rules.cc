#include <cmath>

#include "base/errors.h"
#include "ops/checks.h"
#include "ops/movement.h"
#include "ops/registry.h"
#include "tensor/reader.h"
#include "tensor/views.h"

namespace narrowcast::ops {
namespace {

using ir::Type;

Type of_rank(DType dtype, int64_t rank) {
  return rank < 0 ? Type{dtype} : Type{dtype, Shape::filled(rank, kDynamic)};
}

// The type of a tensor whose shape is the value of operand `index`.
Type shaped_by(const Query& q, size_t index, DType dtype) {
  const std::optional<Dims> sizes = q.dims(index);
  if (!sizes) return of_rank(dtype, q.size(index));
  for (const int64_t size : *sizes) {
    if (size < 0) fail("a size cannot be {}", size);
  }
  return {dtype, sizes};
}

Type identity(const Query& q, size_t) { return shaped_like_first(q, q.dtype(0)); }

Type reshape(const Query& q, size_t) {
  const std::optional<Dims> request = q.dims(1);
  if (!request) return of_rank(q.dtype(0), q.size(1));
  const Shape* input = q.shape(0);
  Shape result = *request;
  int64_t* inferred = nullptr;
  for (int64_t axis = 0; axis < result.size(); ++axis) {
    int64_t& size = result[axis];
    if (size == -1 && !inferred) {
      inferred = &size;
      size = 1;
    } else if (size < 0) {
      fail("a shape may hold one -1 and no other negative size");
    } else if (size == 0 && !q.attributes().flag("allowzero")) {
      if (input && axis >= input->size()) fail("there is no dimension {} to copy", axis);
      size = input ? (*input)[axis] : kDynamic;
    }
  }
  const int64_t have = q.size(0);
  const int64_t given = result.elements();
  const bool known = have != kDynamic && given != kDynamic;
  if (known && (inferred ? given == 0 || have % given != 0 : have != given)) {
    fail("cannot reshape {} to {}", to_string(*q.shape(0)), to_string(*request));
  }
  if (inferred) *inferred = known ? have / given : kDynamic;
  return {q.dtype(0), result};
}

Type flatten(const Query& q, size_t) {
  const Shape* shape = q.shape(0);
  if (!shape) return of_rank(q.dtype(0), 2);
  int64_t axis = q.attributes().integer("axis", 1);
  if (axis != shape->size()) axis = resolve_axis(axis, shape->size());
  return {q.dtype(0), Shape{shape->slice(0, axis).elements(), shape->from(axis).elements()}};
}

Type squeeze(const Query& q, size_t) {
  const Shape* shape = q.shape(0);
  if (!shape || (q.has(1) ? !q.data(1) : shape->contains(kDynamic))) return {q.dtype(0)};
  const Dims axes = resolve_axes(q.dims(1).value_or(Dims{}), shape->size());
  Shape result;
  for (int64_t axis = 0; axis < shape->size(); ++axis) {
    const int64_t size = (*shape)[axis];
    if (axes.empty() ? size != 1 : !axes.contains(axis)) {
      result.push_back(size);
    } else if (size != 1 && size != kDynamic) {
      fail("cannot squeeze axis {} of {}", axis, to_string(*shape));
    }
  }
  return {q.dtype(0), result};
}

Type unsqueeze(const Query& q, size_t) {
  const Shape* shape = q.shape(0);
  const std::optional<Dims> given = q.dims(1);
  if (!shape || !given) return {q.dtype(0)};
  const int64_t rank = shape->size() + given->size();
  const Dims axes = resolve_axes(*given, rank);
  Shape result;
  for (int64_t axis = 0, source = 0; axis < rank; ++axis) {
    result.push_back(axes.contains(axis) ? 1 : (*shape)[source++]);
  }
  return {q.dtype(0), result};
}

Type transpose(const Query& q, size_t) {
  const Shape* shape = q.shape(0);
  if (!shape) return {q.dtype(0)};
  return {q.dtype(0), permuted(*shape, transpose_order(q.attributes(), shape->size()))};
}

bool all_known(const Query& q, std::initializer_list<size_t> operands) {
  return std::ranges::all_of(operands, [&](size_t i) { return !q.has(i) || q.data(i); });
}

Type slice(const Query& q, size_t) {
  const Shape* shape = q.shape(0);
  if (!shape) return {q.dtype(0)};
  if (!all_known(q, {1, 2, 3, 4})) return of_rank(q.dtype(0), shape->size());
  return {q.dtype(0), slice_bounds(q).count};
}

Type expand(const Query& q, size_t) {
  const Type wanted = shaped_by(q, 1, q.dtype(0));
  if (!wanted.shape || !q.shape(0)) return {q.dtype(0)};
  return {q.dtype(0), broadcast_shapes(*q.shape(0), *wanted.shape)};
}

Type tile(const Query& q, size_t) {
  Type type = shaped_by(q, 1, q.dtype(0));
  const Shape* shape = q.shape(0);
  if (!type.shape || !shape) return {q.dtype(0)};
  Shape& result = *type.shape;
  agreed_size(result.size(), shape->size(), "the number of repeats and the rank");
  for (int64_t axis = 0; axis < shape->size(); ++axis) {
    result[axis] = Shape{result[axis], (*shape)[axis]}.elements();
  }
  return type;
}

Type concatenated(const Query& q, size_t) {
  for (size_t i = 0; i < q.count(); ++i) {
    if (!q.shape(i)) return {q.dtype(0)};
  }
  Shape result = *q.shape(0);
  const int64_t joined = resolve_axis(q.attributes().integer("axis", 0), result.size());
  for (size_t i = 1; i < q.count(); ++i) {
    const Shape& part = *q.shape(i);
    agreed_size(result.size(), part.size(), "the inputs' ranks");
    for (int64_t axis = 0; axis < part.size(); ++axis) {
      if (axis != joined) {
        result[axis] = agreed_size(result[axis], part[axis], "the sizes along other axes");
      } else if (result[axis] != kDynamic) {
        result[axis] = part[axis] == kDynamic ? kDynamic : result[axis] + part[axis];
      }
    }
  }
  return {q.dtype(0), result};
}

Type gather(const Query& q, size_t) {
  const Shape* data = q.shape(0);
  if (!data || !q.shape(1)) return {q.dtype(0)};
  const int64_t axis = resolve_axis(q.attributes().integer("axis", 0), data->size());
  return {q.dtype(0), data->slice(0, axis) + *q.shape(1) + data->from(axis + 1)};
}

Type gather_elements(const Query& q, size_t) {
  const Shape* data = q.shape(0);
  const Shape* indices = q.shape(1);
  if (!data || !indices) return {q.dtype(0)};
  agreed_size(data->size(), indices->size(), "the ranks of data and indices");
  const int64_t indexed = resolve_axis(q.attributes().integer("axis", 0), data->size());
  for (int64_t axis = 0; axis < data->size(); ++axis) {
    if (axis != indexed && (*data)[axis] != kDynamic && (*indices)[axis] > (*data)[axis]) {
      fail("indices {} are larger than data {}", to_string(*indices), to_string(*data));
    }
  }
  return {q.dtype(0), *indices};
}

Type gather_nd(const Query& q, size_t) {
  const Shape* data = q.shape(0);
  const Shape* indices = q.shape(1);
  if (!data || !indices) return {q.dtype(0)};
  const int64_t batch = q.attributes().integer("batch_dims", 0);
  if (batch < 0 || batch >= indices->size() || batch + indices->back() > data->size()) {
    fail("indices {} do not fit data {}", to_string(*indices), to_string(*data));
  }
  if (indices->back() == kDynamic) return {q.dtype(0)};
  for (int64_t axis = 0; axis < batch; ++axis) {
    agreed_size((*data)[axis], (*indices)[axis], "the batch sizes of data and indices");
  }
  return {q.dtype(0), indices->slice(0, indices->size() - 1) + data->from(batch + indices->back())};
}

Type pad(const Query& q, size_t) {
  choice(q.attributes(), "mode", {"constant", "reflect", "edge", "wrap"});
  if (!q.shape(0)) return {q.dtype(0)};
  Shape shape = *q.shape(0);
  if (!all_known(q, {1, 3})) return of_rank(q.dtype(0), shape.size());
  const auto [before, after] = padding(q);
  for (int64_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == kDynamic) continue;
    shape[axis] += before[axis] + after[axis];
    if (shape[axis] < 0) fail("the pads remove more than axis {} holds", axis);
  }
  return {q.dtype(0), shape};
}

Type shape(const Query& q, size_t) {
  if (!q.shape(0)) return of_rank(DType::kI64, 1);
  return {DType::kI64, Shape{reported_dimensions(q.attributes(), *q.shape(0)).size()}};
}

Type size(const Query&, size_t) { return {DType::kI64, Shape{}}; }

Type constant_of_shape(const Query& q, size_t) {
  const auto* value = q.attributes().find<Tensor>("value");
  if (value && value->size() != 1) fail("value must have one element, not {}", value->size());
  return shaped_by(q, 0, value ? value->dtype() : DType::kF32);
}

Type range(const Query& q, size_t) {
  if (!all_known(q, {0, 1, 2})) return of_rank(q.dtype(0), 1);
  const auto operand = [&](size_t i) { return scalar_of<double>(*q.data(i)); };
  double distance = operand(1) - operand(0);
  if (q.dtype(0) == DType::kI64 && std::abs(distance) < 0x1p62) {
    distance = static_cast<double>(scalar_of<int64_t>(*q.data(1)) - scalar_of<int64_t>(*q.data(0)));
  }
  const double count = std::ceil(distance / operand(2));
  if (!(std::abs(count) < 0x1p48)) {
    fail("cannot count from {} to {} in steps of {}", operand(0), operand(1), operand(2));
  }
  return {q.dtype(0), Shape{std::max<int64_t>(0, static_cast<int64_t>(count))}};
}

constexpr Definition kMovementRules[] = {
    core(Op::Identity, identity, Role::kMovement),
    core(Op::Reshape, reshape, Role::kMovement),
    core(Op::Flatten, flatten, Role::kMovement),
    core(Op::Squeeze, squeeze, Role::kMovement),
    core(Op::Unsqueeze, unsqueeze, Role::kMovement),
    core(Op::Transpose, transpose, Role::kMovement),
    core(Op::Slice, slice, Role::kMovement),
    core(Op::Expand, expand, Role::kMovement),
    core(Op::Tile, tile, Role::kMovement),
    core(Op::Concat, concatenated, Role::kMovement),
    core(Op::Gather, gather, Role::kMovement),
    core(Op::GatherElements, gather_elements, Role::kMovement),
    core(Op::GatherND, gather_nd, Role::kMovement),
    core(Op::Pad, pad, Role::kMovement),
    core(Op::Shape, shape, Role::kShape),
    core(Op::Size, size, Role::kShape),
    core(Op::ConstantOfShape, constant_of_shape, Role::kShape),
    core(Op::Range, range),
};

}  // namespace

std::span<const Definition> movement_rules() { return kMovementRules; }

}  // namespace narrowcast::ops
