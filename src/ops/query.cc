#include "ops/query.h"

#include "base/errors.h"
#include "tensor/reader.h"
#include "tensor/views.h"

namespace narrowcast::ops {

DType Query::dtype(size_t index) const {
  if (!has(index)) return DType::kNone;
  return module_ ? module_->dtype(node_.inputs[index]) : operands_[index]->dtype();
}

const Shape* Query::shape(size_t index) const {
  if (!has(index) || !with_shapes_) return nullptr;
  if (!module_) return &operands_[index]->shape();
  const std::optional<Shape>& shape = module_->shape(node_.inputs[index]);
  return shape ? &*shape : nullptr;
}

const Tensor* Query::data(size_t index) const {
  if (!has(index) || !with_shapes_) return nullptr;
  return module_ ? module_->constant(node_.inputs[index]) : operands_[index];
}

std::optional<Dims> Query::dims(size_t index) const {
  const Tensor* tensor = data(index);
  return tensor ? std::optional(dims_of(*tensor)) : std::nullopt;
}

int64_t Query::size(size_t index) const {
  const Shape* known = shape(index);
  return known ? known->elements() : kDynamic;
}

int64_t agreed_size(int64_t first, int64_t second, std::string_view what) {
  if (first != second && first != kDynamic && second != kDynamic) {
    fail("{} must be equal, but are {} and {}", what, first, second);
  }
  return first == kDynamic ? second : first;
}

Dims resolve_axes(const Dims& axes, int64_t rank) {
  Dims resolved;
  for (const int64_t given : axes) {
    const int64_t axis = resolve_axis(given, rank);
    if (resolved.contains(axis)) fail("axis {} is given twice", axis);
    resolved.push_back(axis);
  }
  return resolved;
}

}  // namespace narrowcast::ops
