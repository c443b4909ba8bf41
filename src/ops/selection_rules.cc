#include "base/errors.h"
#include "ops/checks.h"
#include "ops/registry.h"
#include "tensor/views.h"

// Operators that choose elements, or write to chosen places.
namespace narrowcast::ops {
namespace {

using ir::Type;

// A scatter's updates have the shape of what the same indices would gather.
template <Op Gather>
Type scatter(const Query& q, size_t) {
  if (const std::optional<Shape> gathered = definition(Gather).infer(q, 0).shape) {
    fitted_shape(q, 2, *gathered, "the updates");
  }
  const std::string_view reduction =
      choice(q.attributes(), "reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (reduction == "mean" && q.dtype(0) == DType::kBool) fail("booleans have no mean");
  return shaped_like_first(q, q.dtype(0));
}

Type top_k(const Query& q, size_t output) {
  Type type = shaped_like_first(q, output == 0 ? q.dtype(0) : DType::kI64);
  const int64_t k = size_operand(q, 1, 0, "k");
  if (!type.shape) return type;
  int64_t& size =
      (*type.shape)[resolve_axis(q.attributes().integer("axis", -1), type.shape->size())];
  if (size != kDynamic && k > size) fail("k is {}, but the axis has only {} elements", k, size);
  size = k;
  return type;
}

Type non_zero(const Query& q, size_t) {
  return {DType::kI64, Shape{q.shape(0) ? q.shape(0)->size() : kDynamic, kDynamic}};
}

Type unique(const Query& q, size_t output) {
  if (output > 0 || !q.attributes().has("axis")) {
    return {output > 0 ? DType::kI64 : q.dtype(0), Shape{kDynamic}};
  }
  Type type = shaped_like_first(q, q.dtype(0));
  if (type.shape) {
    (*type.shape)[resolve_axis(q.attributes().integer("axis", 0), type.shape->size())] = kDynamic;
  }
  return type;
}

Type non_max_suppression(const Query& q, size_t) {
  const Shape boxes = fitted_shape(q, 0, {kDynamic, kDynamic, 4}, "the boxes");
  fitted_shape(q, 1, {boxes[0], kDynamic, boxes[1]}, "the scores");
  return {DType::kI64, Shape{kDynamic, 3}};
}

constexpr Definition kSelectionRules[] = {
    core(Op::ScatterElements, scatter<Op::GatherElements>),
    core(Op::ScatterND, scatter<Op::GatherND>),
    core(Op::TopK, top_k),
    core(Op::NonZero, non_zero),
    core(Op::Unique, unique),
    core(Op::NonMaxSuppression, non_max_suppression),
};

}  // namespace

std::span<const Definition> selection_rules() { return kSelectionRules; }

}  // namespace narrowcast::ops
