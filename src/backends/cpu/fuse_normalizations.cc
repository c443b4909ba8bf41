#include "backends/cpu/fusions.h"
#include "kernels/rows.h"
#include "passes/matching.h"
#include "tensor/reader.h"

namespace narrowcast::cpu {
namespace {

using kernels::Normalization;

// y, if `value` is the mean of y along its last axis, which is kept.
ValueId averaged(const Rewriter& rw, ValueId value) {
  const Node* mean = rw.producer(value, Op::ReduceMean);
  const Tensor* axes = mean ? rw.module().constant(mean->input(1)) : nullptr;
  const bool matches =
      axes && axes->size() == 1 && mean->attributes.flag("keepdims", true) &&
      passes::is_last_axis(rw.module(), mean->inputs[0], scalar_of<int64_t>(*axes));
  return matches ? mean->inputs[0] : kAbsent;
}

// y, if `value` is 1 / y.
ValueId inverted(const Rewriter& rw, ValueId value) {
  if (const Node* reciprocal = rw.producer(value, Op::Reciprocal)) return reciprocal->inputs[0];
  const Node* div = rw.producer(value, Op::Div);
  return div && passes::scalar_beside(rw, div->inputs[0], div->inputs[1]) == 1 ? div->inputs[1]
                                                                               : kAbsent;
}

// Fuses x / `divisor`, if that is sqrt(mean(x * x) + epsilon).
bool fuse_quotient(Rewriter& rw, const Node& node, ValueId x, ValueId divisor) {
  const Node* root = rw.producer(divisor, Op::Sqrt);
  const auto guarded =
      passes::split_scalar(rw, root ? rw.producer(root->inputs[0], Op::Add) : nullptr);
  const Node* square = guarded ? rw.producer(averaged(rw, guarded->first), Op::Mul) : nullptr;
  if (!guarded || !square || square->inputs != ValueIds{x, x}) return false;
  const Node* difference = rw.producer(x, Op::Sub);
  const bool centred = difference && averaged(rw, difference->inputs[1]) == difference->inputs[0];
  rw.emit({.op = Op::FusedNorm,
           .inputs = {centred ? difference->inputs[0] : x},
           .outputs = node.outputs,
           .plan = Normalization{centred, static_cast<float>(guarded->second)}});
  return true;
}

// Takes a multiplication by a gain, or the addition of a shift, into the FusedNorm before it.
bool absorb(Rewriter& rw, const Node& node, ValueId normalized, ValueId operand) {
  const Node* norm = rw.sole_producer(normalized, Op::FusedNorm);
  if (!norm) return false;
  const Tensor vector = passes::small_constant(rw, operand);
  if (!vector || vector.rank() != 1) return false;
  Node fused = *norm;
  auto& plan = std::any_cast<Normalization&>(fused.plan);
  Tensor& slot = node.op == Op::Mul ? plan.gain : plan.shift;
  if (slot || plan.shift || vector.size() == 1 ||
      (plan.gain && plan.gain.size() != vector.size())) {
    return false;
  }
  slot = vector.contiguous();
  fused.outputs = node.outputs;
  rw.emit(std::move(fused));
  return true;
}

bool fuse_normalization(Rewriter& rw, Node& node) {
  if (rw.module().dtype(node.output()) != DType::kF32) return false;
  if (node.op == Op::Div) return fuse_quotient(rw, node, node.inputs[0], node.inputs[1]);
  for (size_t side = 0; side < 2 && (node.op == Op::Mul || node.op == Op::Add); ++side) {
    const ValueId x = node.inputs[side];
    const ValueId other = node.inputs[1 - side];
    const ValueId divisor = node.op == Op::Mul ? inverted(rw, other) : kAbsent;
    if (divisor != kAbsent && fuse_quotient(rw, node, x, divisor)) return true;
    if (absorb(rw, node, x, other)) return true;
  }
  return false;
}

}  // namespace

void fuse_normalizations(Module& module) { Rewriter::apply(module, &fuse_normalization); }

}  // namespace narrowcast::cpu
