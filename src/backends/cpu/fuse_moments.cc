#include "backends/cpu/fuse_moments.h"

#include "backends/cpu/fusions.h"
#include "ops/expansion.h"
#include "passes/matching.h"

namespace narrowcast::cpu {
namespace {

using ops::Term;

// A normalised value, as centred * scale + shift. The last two are constant along `axes`.
struct Affine {
  Term centred;
  Term scale;
  ValueId shift;
  int64_t axes;
};

std::optional<Affine> as_affine(Rewriter& rw, ValueId value) {
  const Node* last = rw.sole_producer(value);
  const bool has_shift = last && last->op == Op::Add;
  const Node* product = has_shift ? rw.producer(last->inputs[0]) : last;
  if (!product || product->op != Op::Mul) return std::nullopt;
  const Node* difference = rw.producer(product->inputs[0], Op::Sub);
  const Node* moments = difference ? rw.producer(difference->inputs[1], Op::FusedMoments) : nullptr;
  if (!moments) return std::nullopt;
  return Affine{{&rw, product->inputs[0]},
                {&rw, product->inputs[1]},
                has_shift ? last->inputs[1] : kAbsent,
                std::any_cast<kernels::Moments>(moments->plan).axes};
}

bool is_constant_along(const Module& module, ValueId value, int64_t axes) {
  const std::optional<Shape>& shape = module.shape(value);
  return shape && std::ranges::all_of(shape->from(std::max<int64_t>(shape->size() - axes, 0)),
                                      [](int64_t size) { return size == 1; });
}

// `x` normalised in `groups`, if its channels are known to fall into so many.
ValueId normalized_in_groups(Rewriter& rw, ValueId x, int64_t groups, const Node& norm) {
  const std::optional<Shape> shape = rw.module().shape(x);
  if (!shape || shape->size() < 3 || rw.module().dtype(x) != DType::kF32 || groups < 1 ||
      (*shape)[1] < 1 || (*shape)[1] % groups != 0) {
    return kAbsent;
  }
  rw.set_origin(norm.origin);
  return normalized(rw, x, {shape->size() - 2, (*shape)[1] / groups},
                    norm.attributes.real("epsilon", 1e-5F),
                    {DType::kF32, shape->slice(0, 2) + Shape::filled(shape->size() - 2, 1)});
}

bool fuse_named_group_norm(Rewriter& rw, const Node& node) {
  const Module& module = rw.module();
  const std::optional<Shape> shape = module.shape(node.inputs[0]);
  if (!shape || shape->size() < 3 || module.shape(node.inputs[1]) != shape->slice(1, 2) ||
      module.shape(node.inputs[2]) != shape->slice(1, 2)) {
    return false;
  }
  const Term normal{&rw, normalized_in_groups(rw, node.inputs[0],
                                              node.attributes.integer("num_groups", 0), node)};
  if (normal.id == kAbsent) return false;
  const auto operand = [&](size_t index) {
    return Term{&rw, node.inputs[index]}.along_channels_of(normal);
  };
  rw.define(node.output(), (normal * operand(1) + operand(2)).id);
  return true;
}

// PyTorch writes an instance norm between two reshapes, which would undo a channels-last layout.
bool fuse_reshaped_instance_norm(Rewriter& rw, const Node& node) {
  const Module& module = rw.module();
  const Node* norm = rw.sole_producer(node.inputs[0], Op::InstanceNormalization);
  const Node* split = norm ? rw.producer(norm->inputs[0], Op::Reshape) : nullptr;
  const Tensor* given = split ? module.constant(split->inputs[1]) : nullptr;
  if (!given || given->size() != 3 || split->attributes.flag("allowzero")) return false;
  const ValueId x = split->inputs[0];
  const std::optional<Shape> shape = module.shape(x);
  const std::vector<int64_t> sizes = given->to_vector<int64_t>();
  const Node* reported = rw.producer(node.inputs[1], Op::Shape);
  if (!shape || shape->size() < 3 || (sizes[0] != 0 && (sizes[0] < 0 || sizes[0] != (*shape)[0])))
    return false;
  const bool comes_back =
      reported ? reported->inputs[0] == x && module.shape(node.inputs[1]) == Shape{shape->size()}
               : !shape->contains(kDynamic) && module.shape(node.output()) == shape;
  const Tensor scales = passes::small_constant(rw, norm->inputs[1]);
  const Tensor shifts = passes::small_constant(rw, norm->inputs[2]);
  if (!comes_back || !scales || !shifts || scales.size() != sizes[1] || shifts.size() != sizes[1])
    return false;
  const Term normal{&rw, normalized_in_groups(rw, x, sizes[1], *norm)};
  if (normal.id == kAbsent) return false;
  const auto by_channel = [&](const Tensor& by_group) {
    const Tensor repeated =
        by_group.contiguous().view({sizes[1], (*shape)[1] / sizes[1]}, {1, 0}).contiguous();
    return Term{&rw, rw.constant(repeated.view({(*shape)[1]}, {1}))}.along_channels_of(normal);
  };
  rw.define(node.output(), (normal * by_channel(scales) + by_channel(shifts)).id);
  return true;
}

}  // namespace

ValueId normalized(Rewriter& rw, ValueId x, kernels::Moments plan, double epsilon,
                   const ir::Type& type) {
  const ValueIds moments{rw.module().add({.type = type}), rw.module().add({.type = type})};
  rw.emit({.op = Op::FusedMoments, .inputs = {x}, .outputs = moments, .plan = plan});
  const ValueId guarded = rw.add(Op::Add, {moments[1], rw.scalar(epsilon, DType::kF32)});
  const ValueId inverse = rw.add(Op::Reciprocal, {rw.add(Op::Sqrt, {guarded})});
  return rw.add(Op::Mul, {rw.add(Op::Sub, {x, moments[0]}), inverse});
}

bool merge_gain_or_shift(Rewriter& rw, const Node& node, ValueId normal, ValueId operand) {
  const Module& module = rw.module();
  const std::optional<Affine> form = as_affine(rw, normal);
  if (!form || (node.op == Op::Add && form->shift == kAbsent) ||
      !is_constant_along(module, operand, form->axes) ||
      !is_constant_along(module, form->scale.id, form->axes) ||
      (form->shift != kAbsent && !is_constant_along(module, form->shift, form->axes))) {
    return false;
  }
  Term result =
      form->centred * (node.op == Op::Mul ? form->scale * Term{&rw, operand} : form->scale);
  if (form->shift != kAbsent) result = result + Term{&rw, rw.add(node.op, {form->shift, operand})};
  rw.define(node.output(), result.id);
  return true;
}

void fuse_group_norms(Module& module) {
  Rewriter::apply(module, [](Rewriter& rw, Node& node) {
    return node.op == Op::GroupNormalization
               ? fuse_named_group_norm(rw, node)
               : node.op == Op::Reshape && fuse_reshaped_instance_norm(rw, node);
  });
}

}  // namespace narrowcast::cpu
