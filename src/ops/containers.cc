#include "ops/containers.h"

#include "base/errors.h"
#include "ops/control_flow.h"
#include "ops/registry.h"
#include "tensor/reader.h"
#include "tensor/views.h"

// Sequences and optionals. A container's shape is that of the tensors in it, so unlike other rules
// these serve only at load time.
namespace narrowcast::ops {
namespace {

using ir::Type;

Type like(const Query& q, size_t index, DType dtype) {
  return q.shape(index) ? Type{dtype, *q.shape(index)} : Type{dtype};
}

// A sequence of the first `count` operands, which are tensors or sequences.
Type holding(const Query& q, size_t count) {
  const DType element = element_of(q.dtype(0));
  Type type = like(q, 0, sequence_of(element));
  for (size_t i = 1; i < count; ++i) {
    if (q.dtype(i) != element) {
      fail("a sequence of {} cannot hold {}", name_of(element), name_of(q.dtype(i)));
    }
    type.shape = common_shape(type.shape, like(q, i, element).shape);
  }
  return type;
}

Type empty(const Query& q, size_t) {
  return {sequence_of(q.attributes().dtype("dtype", DType::kF32))};
}
Type construct(const Query& q, size_t) { return holding(q, q.count()); }
Type insert(const Query& q, size_t) { return holding(q, 2); }
Type erase(const Query& q, size_t) { return holding(q, 1); }
Type item(const Query& q, size_t) { return like(q, 0, element_of(q.dtype(0))); }
Type length(const Query&, size_t) { return {DType::kI64, Shape{}}; }

Type split_to_sequence(const Query& q, size_t) {
  Type type = holding(q, 1);
  const std::optional<bool> drops_axis = split_drops_axis(q);
  if (!type.shape || !drops_axis) return {type.dtype};
  const int64_t axis = resolve_axis(q.attributes().integer("axis", 0), type.shape->size());
  (*type.shape)[axis] = q.has(1) ? kDynamic : 1;
  if (*drops_axis) type.shape = type.shape->without(axis);
  return type;
}

Type concat_from_sequence(const Query& q, size_t) {
  Type type = item(q, 0);
  if (!type.shape) return type;
  const Shape each = *type.shape;
  const bool stacks = q.attributes().flag("new_axis");
  const int64_t axis = resolve_axis(q.attributes().integer("axis", 0), each.size() + stacks);
  type.shape = each.slice(0, axis) + Shape{kDynamic} + each.from(stacks ? axis : axis + 1);
  return type;
}

Type optional(const Query& q, size_t) {
  if (q.has(0)) return like(q, 0, optional_of(q.dtype(0)));
  // Import leaves the number of a DType here, which may be a sequence's.
  const DType held{static_cast<uint8_t>(q.attributes().integer("type", 0))};
  if (element_of(held) == DType::kNone) fail("expected an input, or the type that it would have");
  return {optional_of(held)};
}

Type has_element(const Query&, size_t) { return {DType::kBool, Shape{}}; }
Type element(const Query& q, size_t) { return like(q, 0, present(q.dtype(0))); }

constexpr Definition kContainerRules[] = {
    core(Op::SequenceEmpty, empty, Role::kControl),
    core(Op::SequenceConstruct, construct, Role::kControl),
    core(Op::SequenceInsert, insert, Role::kControl),
    core(Op::SequenceErase, erase, Role::kControl),
    core(Op::SequenceAt, item, Role::kControl),
    core(Op::SequenceLength, length, Role::kShape),
    core(Op::SplitToSequence, split_to_sequence, Role::kControl),
    core(Op::ConcatFromSequence, concat_from_sequence, Role::kControl),
    core(Op::Optional, optional, Role::kControl),
    core(Op::OptionalHasElement, has_element, Role::kShape),
    core(Op::OptionalGetElement, element, Role::kControl),
};

}  // namespace

// The standard ignores keepdims once there is a size. But PyTorch writes `unbind` with a size of
// one, and counts on ONNX Runtime to drop the axis all the same.
std::optional<bool> split_drops_axis(const Query& query) {
  if (query.attributes().flag("keepdims", true)) return false;
  if (!query.has(1)) return true;
  const Tensor* size = query.data(1);
  if (!size) return std::nullopt;
  return size->rank() == 0 && scalar_of<int64_t>(*size) == 1;
}

std::span<const Definition> container_rules() { return kContainerRules; }

}  // namespace narrowcast::ops
